"""Which parts of a pipeline a job needs, so that no other is downloaded or required."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from perfsuite.workloads.diffusion.families import CHECKER, DECODER, DENOISER, T5_OF_SD3
from perfsuite.workloads.diffusion.options import LATENT, PIPELINE, DiffusionOptions


@dataclass(frozen=True)
class Needs:
    encoders: list[str]  # their configurations and tokenizers
    weights: list[str]


def needs_of(options: DiffusionOptions, supplied: Collection[str], *, whole: bool) -> Needs:
    """`whole` is for an engine that loads the pipeline itself, and so every model in it."""
    facts = options.facts
    encoders = [name for name in facts.text_encoders if options.t5 or name != T5_OF_SD3]
    is_guided = facts.takes_negative and options.guidance_scale > 1
    encodes = "prompt_embeds" not in supplied or (
        is_guided and "negative_prompt_embeds" not in supplied
    )
    if not (encodes or whole):
        encoders = []
    if options.component != PIPELINE:
        return Needs(encoders, [options.component])
    decoder = [DECODER] if whole or options.output_type != LATENT else []
    checker = [CHECKER] if options.safety_checker and not options.is_seeded else []
    return Needs(encoders, [*encoders, DENOISER, *decoder, *checker])
