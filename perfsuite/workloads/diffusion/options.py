"""A diffusion workload's table, and what each family refuses."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from perfsuite.sdk import JOB, UNDER_TEST, Count, Doc, Names, PathText, WorkloadOptions, one_of
from perfsuite.sdk.options import FloatType
from perfsuite.workloads.diffusion.families import ALIASES, DECODER, DENOISER, FAMILIES, Family

PIPELINE = "pipeline"
SEEDED = ("tiny", "full")
FLOW_EULER = "flow_euler"
SCHEDULERS = {
    "ddim": "DDIMScheduler",
    "ddpm": "DDPMScheduler",
    "pndm": "PNDMScheduler",
    "euler": "EulerDiscreteScheduler",
    "euler_a": "EulerAncestralDiscreteScheduler",
    "dpm": "DPMSolverMultistepScheduler",
    "unipc": "UniPCMultistepScheduler",
    "lcm": "LCMScheduler",
    FLOW_EULER: "FlowMatchEulerDiscreteScheduler",
}
SOLVERS = ("flow", "dance", "ddim", "dpm1", "dpm2")
PROMPTS = (
    "a lighthouse keeper's kitchen at dawn, oil on canvas",
    "a fox asleep on a pile of old maps",
    "a tram crossing a flooded square at night, long exposure",
    "close-up of frost on a red bicycle bell",
    "a paper city built inside an open suitcase",
    "two herons arguing over a teapot, ink drawing",
    "a greenhouse on the moon, wide angle",
    "a bowl of noodles seen from above, soft window light",
    "an abandoned observatory covered in wisteria",
    "a brass robot mending a fishing net on a pier",
)

_TINY_SIDE, _TINY_LARGEST, _TINY_STEPS, _TINY_SEQUENCE = 32, 384, 4, 32
_MOST_STEPS = 1000
_MOST_UPSCALER_NOISE = 350
_TEXT_ENCODERS = ("text_encoder", "text_encoder_2", "text_encoder_3")
_COMPONENT = one_of(
    PIPELINE, *_TEXT_ENCODERS, DENOISER, DECODER, unet=DENOISER, transformer=DENOISER, vae=DECODER
)


@dataclass(frozen=True, kw_only=True)
class DiffusionOptions(WorkloadOptions):
    NOT_IN_FINGERPRINT: ClassVar[frozenset[str]] = WorkloadOptions.NOT_IN_FINGERPRINT | {
        "revision",
        "save_images",
    }

    family: Annotated[str, UNDER_TEST, one_of(*FAMILIES, **ALIASES)]
    weights: Annotated[PathText, UNDER_TEST, Doc("tiny, full, hub, a hub id or a folder.")] = "tiny"
    revision: Annotated[str | None, UNDER_TEST, Doc("A branch, tag or commit on the Hub.")] = None
    component: Annotated[str, JOB, _COMPONENT] = PIPELINE
    dtype: Annotated[FloatType, UNDER_TEST] = "float32"
    batch_size: Annotated[Count, JOB, Doc("Copies of the prompt in one call.")] = 1
    height: Annotated[Count | None, JOB, Doc("Of the image that comes out.")] = None
    width: Annotated[Count | None, JOB] = None
    steps: Annotated[Count | None, JOB] = None
    guidance: Annotated[float | None, JOB] = None
    scheduler: Annotated[Annotated[str, one_of(*SCHEDULERS)] | None, UNDER_TEST] = None
    prompts: Annotated[Names, JOB] = field(default_factory=list)
    prompt_2: Annotated[str | None, JOB] = None
    prompt_3: Annotated[str | None, JOB] = None
    negative_prompt: Annotated[str | None, JOB] = None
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
    save_images: Annotated[bool, JOB, Doc("Keeps one call's images beside the results.")] = False

    def job_files(self) -> list[str]:
        return [name for name in (self.embeddings, self.latents) if name]

    def __post_init__(self) -> None:
        for problems in (self._bad_sizes(), self._bad_rollout(), self._bad_for_family()):
            if problem := next(problems, None):
                raise ValueError(problem)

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
        return list(self.prompts or PROMPTS)[: self.num_prompts or len(self.prompts) or 1]

    @property
    def refiner_strength(self) -> float:
        return 0.3 if self.strength is None else self.strength

    @property
    def rollout_noise(self) -> float:
        if self.deterministic or self.solver in ("dpm1", "dpm2"):
            return 0.0
        return 0.7 if self.noise_level is None else self.noise_level

    def _bad_sizes(self) -> Iterator[str]:
        facts = self.facts
        largest = _TINY_LARGEST if self.weights == "tiny" else facts.largest
        for key, value in zip(("height", "width"), self.size, strict=True):
            if value % facts.multiple or value > largest:
                near = min(largest, max(1, round(value / facts.multiple)) * facts.multiple)
                yield (
                    f"{key} is {value}, and {self.family} takes multiples of {facts.multiple} "
                    f"up to {largest}. Try {near}."
                )
        if self.step_count > _MOST_STEPS:
            yield f"steps may be {_MOST_STEPS} at most."
        if (self.num_prompts or 0) > len(self.prompts or PROMPTS):
            yield f"num_prompts is over the {len(self.prompts or PROMPTS)} prompts that there are."
        if (self.max_sequence_length or 0) > (facts.longest_sequence or 0):
            yield f"{self.family} takes no max_sequence_length over {facts.longest_sequence or 0}."
        if self.family == "sdxl-refiner" and not 1 / self.step_count <= self.refiner_strength <= 1:
            yield "strength must be 1 at most, and leave the refiner one step or more."

    def _bad_rollout(self) -> Iterator[str]:
        noise = self.noise_level
        if self.solver and self.scheduler:
            yield "a rollout's solver takes the scheduler's place. Leave one of them out."
        if self.deterministic and not self.solver:
            yield "deterministic is for rollouts. Set a solver."
        if noise is None:
            return
        if self.family == "upscaler":
            if noise != int(noise) or not 0 <= noise <= _MOST_UPSCALER_NOISE:
                yield f"the upscaler's noise_level is a whole number to {_MOST_UPSCALER_NOISE}."
        elif not self.solver:
            yield "noise_level is for rollouts and the upscaler. Set a solver."
        elif noise < 0 or (self.solver == "ddim" and noise > 1):
            yield "noise_level cannot be negative, nor above 1 for ddim."

    def _bad_for_family(self) -> Iterator[str]:
        """Otherwise cases with different ids would measure the same thing."""
        facts = self.facts
        takes = {
            "prompt_2": facts.prompts >= 2,
            "prompt_3": facts.prompts >= 3,
            "negative_prompt": facts.takes_negative,
            "safety_checker": facts.has_safety_checker,
            "strength": self.family == "sdxl-refiner",
            "solver": facts.is_flow,
        }
        for key, taken in takes.items():
            if getattr(self, key) and not taken:
                yield f"{self.family} takes no {key}."
        if self.scheduler and (self.scheduler == FLOW_EULER) != facts.is_flow:
            yield f"{self.family} cannot use the scheduler {self.scheduler}."
        if self.component in _TEXT_ENCODERS and self.component not in facts.text_encoders:
            yield f"{self.family} has no {self.component}."
        if self.component in _TEXT_ENCODERS and self.embeddings:
            yield "with embeddings, no text encoder runs."
