"""A diffusion workload's table."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from perfsuite.sdk import (
    JOB,
    UNDER_TEST,
    Count,
    Doc,
    Names,
    PathText,
    Tensors,
    WorkloadOptions,
    one_of,
)
from perfsuite.sdk.options import ONE_OR_MORE, FloatType
from perfsuite.workloads.diffusion.choices import (
    COMPONENT,
    EXTRA_OUTPUT,
    OUTPUT_TYPE,
    PIPELINE,
    SCHEDULERS,
    SOLVERS,
    SwitchOrAll,
    Texts,
    Variant,
)
from perfsuite.workloads.diffusion.families import (
    ALIASES,
    FAMILIES,
    Family,
)
from perfsuite.workloads.diffusion.prompts import PROMPTS
from perfsuite.workloads.diffusion.refusals import problems

_TINY_SIDE, _TINY_STEPS, _TINY_SEQUENCE = 32, 4, 32


@dataclass(frozen=True, kw_only=True)
class DiffusionOptions(WorkloadOptions):
    NOT_IN_FINGERPRINT: ClassVar[frozenset[str]] = WorkloadOptions.NOT_IN_FINGERPRINT | {
        "revision",
        "save_images",
    }

    family: Annotated[str, UNDER_TEST, one_of(*FAMILIES, **ALIASES)]
    weights: Annotated[PathText, UNDER_TEST, Doc("tiny, full, hub, a hub id or a folder.")] = "tiny"
    revision: Annotated[str | None, UNDER_TEST, Doc("A branch, tag or commit on the Hub.")] = None
    variant: Annotated[Variant | None, UNDER_TEST, Doc("Such as fp16; or onnx.")] = None
    t5: Annotated[bool, UNDER_TEST, Doc("False runs SD3 without its third text encoder.")] = True
    lora: Annotated[PathText | None, UNDER_TEST, Doc("A .safetensors file, or its folder.")] = None
    lora_scale: Annotated[float | None, UNDER_TEST] = None
    fuse_lora: Annotated[bool, UNDER_TEST, Doc("Adds the LoRA to the weights at load.")] = False
    component: Annotated[str, JOB, COMPONENT] = PIPELINE
    dtype: Annotated[FloatType, UNDER_TEST] = "float32"
    batch_size: Annotated[Count, JOB, Doc("Copies of the prompt in one call.")] = 1
    height: Annotated[Count | None, JOB, Doc("Of the image that comes out.")] = None
    width: Annotated[Count | None, JOB] = None
    steps: Annotated[Count | None, JOB] = None
    guidance: Annotated[float | None, JOB] = None
    scheduler: Annotated[Annotated[str, one_of(*SCHEDULERS)] | None, UNDER_TEST] = None
    prompts: Annotated[Names, JOB] = field(default_factory=list)
    mix_prompts: Annotated[bool, JOB, Doc("Fills a batch with different prompts.")] = False
    prompt_2: Annotated[Texts | None, JOB] = None
    prompt_3: Annotated[Texts | None, JOB] = None
    negative_prompt: Annotated[Texts | None, JOB] = None
    negative_prompt_2: Annotated[Texts | None, JOB] = None
    negative_prompt_3: Annotated[Texts | None, JOB] = None
    num_prompts: Annotated[Count | None, JOB, Doc("How many of the prompts calls go through.")] = (
        None
    )
    batch_count: Annotated[Count, JOB, Doc("Calls for each prompt.")] = 1
    images_per_prompt: Annotated[Count, JOB] = 1
    max_sequence_length: Annotated[Count | None, JOB] = None
    embeddings: Annotated[PathText | None, JOB, Doc("A .npz file, in place of prompts.")] = None
    latents: Annotated[PathText | None, JOB, Doc("A .npy file, in place of seeded noise.")] = None
    safety_checker: Annotated[bool, UNDER_TEST] = False
    strength: Annotated[float | None, JOB, Doc("The share of the steps that the refiner runs.")] = (
        None
    )
    solver: Annotated[
        Annotated[str, one_of(*SOLVERS)] | None,
        JOB,
        Doc("Makes it a rollout, with log-probabilities."),
    ] = None
    noise_level: Annotated[float | None, JOB, Doc("Of a rollout, or of the upscaler's input.")] = (
        None
    )
    deterministic: Annotated[bool, JOB, Doc("A rollout without noise.")] = False
    decode_one_by_one: Annotated[bool, UNDER_TEST] = False
    generator_per_sample: Annotated[bool, JOB, Doc("Seeds each image of a batch apart.")] = False
    output_type: Annotated[str, JOB, OUTPUT_TYPE] = "np"
    extra_outputs: Annotated[
        list[Annotated[str, EXTRA_OUTPUT]], JOB, ONE_OR_MORE, Doc("More of a rollout's values.")
    ] = field(default_factory=list)
    save_images: Annotated[SwitchOrAll, JOB, Doc("Keeps one call's images, or all.")] = False

    def job_files(self) -> list[str]:
        return [name for name in (self.embeddings, self.latents) if name]

    def __post_init__(self) -> None:
        if problem := next(problems(self), None):
            raise ValueError(problem)

    def images_per_call(self, supplied: Tensors) -> int:
        return (len(supplied.get("prompt_embeds", ())) or self.batch_size) * self.images_per_prompt

    @property
    def is_seeded(self) -> bool:
        return self.weights in ("tiny", "full")

    @property
    def facts(self) -> Family:
        return FAMILIES[self.family]

    @property
    def size(self) -> tuple[int, int]:
        side = _TINY_SIDE if self.weights == "tiny" else self.facts.side
        return self.height or side, self.width or side

    @property
    def step_count(self) -> int:
        return self.steps or (_TINY_STEPS if self.weights == "tiny" else self.facts.steps)

    @property
    def sequence_length(self) -> int | None:
        tiny = self.weights == "tiny" and self.facts.longest_sequence
        return self.max_sequence_length or (_TINY_SEQUENCE if tiny else None)

    @property
    def prompt_list(self) -> list[str]:
        usual = self.batch_size if self.mix_prompts else 1
        return list(self.prompts or PROMPTS)[: self.num_prompts or len(self.prompts) or usual]

    @property
    def calls_per_cycle(self) -> int:
        at_once = self.batch_size if self.mix_prompts else 1
        return math.ceil(len(self.prompt_list) / at_once) * self.batch_count

    @property
    def guidance_scale(self) -> float:
        return self.facts.guidance if self.guidance is None else self.guidance

    @property
    def lora_strength(self) -> float:
        return 1.0 if self.lora_scale is None else self.lora_scale

    @property
    def refiner_strength(self) -> float:
        return 0.3 if self.strength is None else self.strength

    @property
    def rollout_noise(self) -> float:
        if self.deterministic or self.solver in ("dpm1", "dpm2"):
            return 0.0
        return 0.7 if self.noise_level is None else self.noise_level
