"""Builds diffusers' pipeline around stand-ins, with no weights."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from typing import Any

import diffusers
import torch
import transformers

from perfsuite.errors import CaseError
from perfsuite.workloads.diffusion import seeded, stand_ins
from perfsuite.workloads.diffusion.families import DECODER, DENOISER
from perfsuite.workloads.diffusion.options import SEEDED, DiffusionOptions
from perfsuite.workloads.diffusion.parts import read_config
from perfsuite.workloads.diffusion.source import INDEX, Source

_SWITCHED_OFF = ("add_watermarker", "requires_safety_checker")


def quieten() -> None:
    for library in (diffusers.utils, transformers.utils):
        library.logging.set_verbosity_error()
        library.logging.disable_progress_bar()


def assemble(
    source: Source,
    options: DiffusionOptions,
    invoke_for: Callable[[str, Any], stand_ins.Invoke],
    device: str,
) -> Any:
    """`invoke_for` takes a component's name and configuration."""
    family = source.family
    pipeline_type = getattr(diffusers, family.pipeline)
    parameters = dict(inspect.signature(pipeline_type).parameters)
    arguments: dict[str, Any] = {
        name: None for name, each in parameters.items() if each.default is each.empty
    }
    arguments |= _saved_helpers(source, list(parameters))
    arguments |= {name: False for name in _SWITCHED_OFF if name in parameters}
    for name in source.part_names():
        config = read_config(source, name)
        kind = {DENOISER: stand_ins.Denoiser, DECODER: stand_ins.Decoder}.get(name)
        part = (kind or stand_ins.TextEncoder)(
            config, invoke_for(name, config), getattr(torch, options.dtype), device
        )
        if name == DECODER:
            part.one_by_one = options.decode_one_by_one
        elif name != DENOISER:
            part.is_projected = family.text_encoders[name].endswith("WithProjection")
            part.gives_pooled = family.pipeline == "FluxPipeline" and name == "text_encoder"
        arguments[{DENOISER: family.denoiser_folder, DECODER: "vae"}.get(name, name)] = part
    return pipeline_type(**arguments)


def add_safety_checker(pipeline: Any, source: Source, options: DiffusionOptions) -> None:
    """It runs on torch, whatever the engine."""
    from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker

    if options.weights in SEEDED:
        checker, extractor = seeded.safety_checker(options.weights)
    elif (source.folder / "safety_checker").is_dir() and not source.is_onnx:
        checker = StableDiffusionSafetyChecker.from_pretrained(source.folder / "safety_checker")
        extractor = transformers.CLIPImageProcessor.from_pretrained(
            source.folder / "feature_extractor"
        )
    else:
        raise CaseError(f"{source.folder} has no safety checker for torch")
    pipeline.safety_checker = checker.to(pipeline.device, getattr(torch, options.dtype))
    pipeline.feature_extractor = extractor


def _saved_helpers(source: Source, wanted: list[str]) -> dict[str, Any]:
    """Tokenizers, schedulers and plain settings."""
    helpers = {}
    for name, entry in json.loads((source.folder / INDEX).read_bytes()).items():
        if name not in wanted:
            continue
        if not isinstance(entry, list):
            helpers[name] = entry
        elif entry[1] and ("tokenizer" in name or "scheduler" in name):
            library = transformers if "tokenizer" in name else diffusers
            helpers[name] = getattr(library, entry[1]).from_pretrained(source.folder / name)
    return helpers
