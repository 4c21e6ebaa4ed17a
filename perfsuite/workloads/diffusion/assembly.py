"""Builds diffusers' pipeline around stand-ins, with no weights."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import diffusers
import torch
import transformers

from perfsuite.errors import CaseError
from perfsuite.workloads.diffusion import seeded, stand_ins
from perfsuite.workloads.diffusion.families import CHECKER, DECODER, DENOISER
from perfsuite.workloads.diffusion.loading import dtype_of, load_model, read_config
from perfsuite.workloads.diffusion.options import DiffusionOptions
from perfsuite.workloads.diffusion.source import INDEX, Source, tokenizer_of
from perfsuite.workloads.diffusion.weights import read_json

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
        # Other pipelines hand their VAE the denoiser's dtype, and widen it only there.
        is_wide = name in family.never_float16
        dtype = getattr(torch, dtype_of(source, name, options.dtype) if is_wide else options.dtype)
        part = (kind or stand_ins.TextEncoder)(config, invoke_for(name, config), dtype, device)
        if name == DECODER:
            part.one_by_one = options.decode_one_by_one
        elif name != DENOISER:
            part.is_projected = family.text_encoders[name].endswith("WithProjection")
            part.gives_pooled = family.pipeline == "FluxPipeline" and name == "text_encoder"
        arguments[{DENOISER: family.denoiser_folder, DECODER: "vae"}.get(name, name)] = part
    if source.has_onnx_checker:
        invoke, dtype = invoke_for(CHECKER, None), getattr(torch, options.dtype)
        arguments[CHECKER] = stand_ins.SafetyChecker(None, invoke, dtype, device)
        arguments["feature_extractor"] = _feature_extractor(source)
    return pipeline_type(**arguments)


def add_safety_checker(pipeline: Any, source: Source, options: DiffusionOptions) -> None:
    """It runs on torch, whatever the engine."""
    if options.is_seeded:
        checker, extractor = seeded.safety_checker(options.weights)
    else:
        checker, extractor = load_model(source, CHECKER, options.dtype), _feature_extractor(source)
    pipeline.safety_checker = checker.to(pipeline.device, getattr(torch, options.dtype))
    pipeline.feature_extractor = extractor


def _feature_extractor(source: Source) -> Any:
    return transformers.CLIPImageProcessor.from_pretrained(source.folder / "feature_extractor")


def _saved_helpers(source: Source, wanted: list[str]) -> dict[str, Any]:
    """Tokenizers, schedulers and plain settings."""
    helpers, tokenizers = {}, list(map(tokenizer_of, source.encoders))
    for name, entry in read_json(source.folder / INDEX).items():
        if name not in wanted:
            continue
        if not isinstance(entry, list):
            helpers[name] = entry
        elif entry[1] and (name in tokenizers or "scheduler" in name):
            library = transformers if name in tokenizers else diffusers
            try:
                helpers[name] = getattr(library, entry[1]).from_pretrained(source.folder / name)
            except Exception as error:  # the tokenizers library raises the base class
                cause = " ".join(str(error).split())[:300]
                raise CaseError(f"{source.folder / name} cannot be loaded: {cause}") from error
    return helpers
