"""What is wrong with a diffusion workload's table, in the words of the message."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from perfsuite.workloads.diffusion.choices import FLOW_EULER, LATENT, ONNX
from perfsuite.workloads.diffusion.families import DECODER, T5_OF_SD3, TEXT_ENCODERS
from perfsuite.workloads.diffusion.prompts import COMPANIONS, PROMPTS

if TYPE_CHECKING:
    from perfsuite.workloads.diffusion.options import DiffusionOptions

_TINY_LARGEST = 384
_MOST_STEPS = 1000
_MOST_UPSCALER_NOISE = 350


def problems(options: DiffusionOptions) -> Iterator[str]:
    checks = (_bad_sizes, _bad_rollout, _bad_for_family, _bad_weights, _bad_texts, _bad_outputs)
    for check in checks:
        yield from check(options)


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
    """Otherwise cases with different ids would measure the same thing."""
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
