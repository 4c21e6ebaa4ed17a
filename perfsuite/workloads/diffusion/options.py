"""The keys of a `diffusion` workload, their values, and the combinations that are refused."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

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
from perfsuite.sdk.options import ONE_OR_MORE, FloatType, Parse
from perfsuite.workloads.diffusion.families import (
    ALIASES,
    DECODER,
    DENOISER,
    FAMILIES,
    T5_OF_SD3,
    TEXT_ENCODERS,
    Family,
)

PIPELINE = "pipeline"
ONNX, LATENT, ALL = "onnx", "latent", "all"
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

COMPONENT = one_of(
    PIPELINE, *TEXT_ENCODERS, DENOISER, DECODER, unet=DENOISER, transformer=DENOISER, vae=DECODER
)
OUTPUT_TYPE = one_of("np", "pt", "pil", LATENT, numpy="np", torch="pt", latents=LATENT)
EXTRA_OUTPUT = one_of(
    "sigmas", "image_ids", "text_ids",
    latent_image_ids="image_ids", img_ids="image_ids", txt_ids="text_ids",
)  # fmt: skip
_SWITCH_WORDS = ("true", "false", "yes", "no", "on", "off", "1", "0", "t", "f", "y", "n")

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
# The keys whose texts go with a prompt.
COMPANIONS = ("prompt_2", "prompt_3", "negative_prompt", "negative_prompt_2", "negative_prompt_3")

_TINY_SIDE, _TINY_STEPS, _TINY_SEQUENCE = 32, 4, 32

_TINY_LARGEST = 384
_MOST_STEPS = 1000
_MOST_UPSCALER_NOISE = 350


def _variant(value: object) -> object:
    if not (isinstance(value, str) and re.fullmatch(r"\w+", value.strip())):
        raise ValueError(f'needs a word such as "fp16" or "onnx", not {value!r}.')
    return ONNX if value.strip().lower() == ONNX else value.strip()


def _texts(value: object) -> object:
    if not all(isinstance(each, str) for each in (value if isinstance(value, list) else [value])):
        raise ValueError(f"needs text in quotes, or a list of texts, not {value!r}.")
    return value


def _switch_or_all(value: object) -> object:
    if (word := str(value).strip().lower()) not in (ALL, *_SWITCH_WORDS):
        raise ValueError(f'needs true, false or "all", not {value!r}.')
    return word


Variant = Annotated[str, Parse(_variant)]
Texts = Annotated[str | list[str], Parse(_texts), Doc("One text, or one for each prompt.")]
SwitchOrAll = Annotated[bool | Literal["all"], Parse(_switch_or_all)]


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
        checks = (_bad_sizes, _bad_rollout, _bad_for_family, _bad_weights, _bad_texts, _bad_outputs)
        for check in checks:
            if problem := next(check(self), None):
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


def _bad_sizes(options: DiffusionOptions) -> Iterator[str]:
    facts = options.facts
    largest = _TINY_LARGEST if options.weights == "tiny" else facts.largest
    for key, value in zip(("height", "width"), options.size, strict=True):
        if value % facts.multiple or value > largest:
            near = min(largest, max(1, round(value / facts.multiple)) * facts.multiple)
            yield (
                f"{key} is {value}, and {options.family} takes multiples of {facts.multiple} "
                f"up to {largest}. Try {near}."
            )
    if options.step_count > _MOST_STEPS:
        yield f"steps may be {_MOST_STEPS} at most."
    if (options.num_prompts or 0) > len(options.prompts or PROMPTS):
        yield f"num_prompts is over the {len(options.prompts or PROMPTS)} prompts that there are."
    if (options.max_sequence_length or 0) > (facts.longest_sequence or 0):
        yield f"{options.family} takes no max_sequence_length over {facts.longest_sequence or 0}."
    if (
        options.family == "sdxl-refiner"
        and not 1 / options.step_count <= options.refiner_strength <= 1
    ):
        yield "strength must be 1 at most, and leave the refiner one step or more."


def _bad_rollout(options: DiffusionOptions) -> Iterator[str]:
    noise = options.noise_level
    if options.solver and options.scheduler:
        yield "a rollout's solver takes the scheduler's place. Leave one of them out."
    if options.deterministic and not options.solver:
        yield "deterministic is for rollouts. Set a solver."
    if noise is None:
        return
    if options.family == "upscaler":
        if noise != int(noise) or not 0 <= noise <= _MOST_UPSCALER_NOISE:
            yield f"the upscaler's noise_level is a whole number to {_MOST_UPSCALER_NOISE}."
    elif not options.solver:
        yield "noise_level is for rollouts and the upscaler. Set a solver."
    elif noise < 0 or (options.solver == "ddim" and noise > 1):
        yield "noise_level cannot be negative, nor above 1 for ddim."


def _bad_for_family(options: DiffusionOptions) -> Iterator[str]:
    """Refuse keys that the family ignores, or cases with different ids would be the same."""
    facts = options.facts
    takes = {
        "prompt_2": facts.prompts >= 2,
        "prompt_3": facts.prompts >= 3,
        "negative_prompt": facts.takes_negative,
        "negative_prompt_2": facts.takes_negative and facts.prompts >= 2,
        "negative_prompt_3": facts.takes_negative and facts.prompts >= 3,
        "safety_checker": facts.has_safety_checker,
        "strength": options.family == "sdxl-refiner",
        "solver": facts.is_flow,
    }
    for key, taken in takes.items():
        if getattr(options, key) and not taken:
            yield f"{options.family} takes no {key}."
    if options.scheduler and (options.scheduler == FLOW_EULER) != facts.is_flow:
        yield f"{options.family} cannot use the scheduler {options.scheduler}."
    if options.component in TEXT_ENCODERS and options.component not in facts.text_encoders:
        yield f"{options.family} has no {options.component}."
    if options.component in TEXT_ENCODERS and options.embeddings:
        yield "with embeddings, no text encoder runs."


def _bad_weights(options: DiffusionOptions) -> Iterator[str]:
    if options.variant and options.is_seeded:
        yield f'"{options.weights}" weights have no variant. Set `weights` to a checkpoint.'
    if not options.lora and (options.lora_scale is not None or options.fuse_lora):
        yield "lora_scale and fuse_lora need a `lora`."
    if options.lora and options.variant == ONNX:
        yield "a LoRA needs torch's weights, not the variant onnx."
    if options.t5:
        return
    if T5_OF_SD3 not in options.facts.text_encoders:
        yield f"only SD3 can run without T5, and {options.family} takes no `t5`."
    if options.prompt_3 or options.negative_prompt_3 or options.component == T5_OF_SD3:
        yield f"with t5 = false there is no {T5_OF_SD3}, to time or to read a third prompt."


def _bad_texts(options: DiffusionOptions) -> Iterator[str]:
    count = len(options.prompts) or len(options.prompt_list)
    for key in COMPANIONS:
        if isinstance(texts := getattr(options, key), list) and len(texts) != count:
            yield f"{key} needs one text, or one for each of the {count} prompts, not {len(texts)}."
    for key in ("mix_prompts", "negative_prompt_2", "negative_prompt_3"):
        if options.embeddings and getattr(options, key):
            yield f"with embeddings no prompt is read, so leave out {key}."
    if options.mix_prompts and options.batch_size > len(options.prompt_list) == 1:
        yield "mix_prompts needs two prompts or more."
    if options.family == "sdxl" and options.negative_prompt_2 and options.negative_prompt is None:
        yield 'sdxl reads negative_prompt_2 only beside a negative_prompt, which may be "".'


def _bad_outputs(options: DiffusionOptions) -> Iterator[str]:
    if options.extra_outputs and not options.solver:
        yield "extra_outputs is for rollouts. Set a solver."
    for name in options.extra_outputs:
        if name != "sigmas" and not options.family.startswith("flux"):
            yield f"only FLUX has {name}."
    if options.output_type != LATENT:
        return
    for key in ("save_images", "safety_checker", "decode_one_by_one"):
        if getattr(options, key):
            yield f'output_type = "latent" decodes no image, so leave out {key}.'
    if options.component == DECODER:
        yield f'with output_type = "latent", no {DECODER} runs.'
