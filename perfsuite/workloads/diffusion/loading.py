"""Loads a pipeline's models and their configurations from the files that were chosen."""

import inspect
import json
import tempfile
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from diffusers.configuration_utils import FrozenDict

from perfsuite.errors import CaseError
from perfsuite.workloads.diffusion.architectures import model_configs
from perfsuite.workloads.diffusion.families import CHECKER, DECODER, DENOISER
from perfsuite.workloads.diffusion.lora_file import Lora
from perfsuite.workloads.diffusion.lora_layers import adapt
from perfsuite.workloads.diffusion.source import CONFIG, INDEX, Source, tokenizer_of
from perfsuite.workloads.hub import read_json


def read_config(source: Source, name: str) -> Any:
    """An ONNX model that was saved without one has the family's published architecture."""
    family, model_type, path = source.family, _model_type(source, name), source.part(name) / CONFIG
    if name in family.text_encoders and path.is_file():
        return model_type.config_class.from_pretrained(path.parent)
    saved = read_json(path) if path.is_file() else _published_config(source, name)
    if name in family.text_encoders:
        return model_type.config_class(**saved)
    # A checkpoint lacks the keys that diffusers has gained since it was saved.
    parameters = inspect.signature(model_type.__init__).parameters
    defaults = {key: each.default for key, each in parameters.items() if key != "self"}
    return FrozenDict(defaults | saved)


def overflows_float16(source: Source, name: str) -> bool:
    family = source.family
    is_upcast = name == DECODER and family.upcasts_vae and read_config(source, name).force_upcast
    return is_upcast or name in family.never_float16


def dtype_of(source: Source, name: str, dtype: str) -> str:
    return "float32" if dtype == "float16" and overflows_float16(source, name) else dtype


def load_model(source: Source, name: str, dtype: str, lora: Lora | None = None) -> Any:
    weights, part, wanted = source.weights[name], source.part(name), getattr(torch, dtype)
    with tempfile.TemporaryDirectory() as folder:
        _link_part(source, name, Path(folder))
        try:
            model, report = _model_type(source, name).from_pretrained(
                folder,
                torch_dtype=wanted,
                use_safetensors=weights.is_safetensors,
                output_loading_info=True,
            )
        except MemoryError:
            raise
        except Exception as error:  # of safetensors, pickle, torch and both libraries
            cause = " ".join(str(error).replace(folder, str(part)).split())[:300]
            raise CaseError(f"{part / weights.files[0]} cannot be loaded: {cause}") from error
    if missing := sorted(report["missing_keys"]):  # they would be drawn anew in every worker
        raise CaseError(f"{part} lacks {len(missing)} weights, such as {missing[0]}")
    # Without accelerate, diffusers leaves the weights as they were saved. It needs accelerate for
    # a model that keeps layers in float32, so that one is cast already.
    if isinstance(model, diffusers.ModelMixin) and not model._keep_in_fp32_modules:
        model.to(wanted)
    if lora:
        adapt(model, name, lora)
    return model.eval()


def lay_out(source: Source, lora: Lora | None, target: Path) -> None:
    """Fills a folder with just what runs, as save_pretrained would, by links where it can."""
    index = read_json(source.folder / INDEX) | {"_class_name": source.family.pipeline}
    for name in source.part_names():
        folder = target / source.part(name).name
        folder.mkdir()
        if lora and name in lora.updates:
            load_model(source, name, "float32", lora).save_pretrained(folder)
        else:
            _link_part(source, name, folder)
    for name in ["scheduler", *map(tokenizer_of, source.encoders)]:
        (target / name).symlink_to((source.folder / name).absolute())
    for name, entry in index.items():
        is_exported_vae = source.is_onnx and name == "vae"
        if isinstance(entry, list) and not (target / name).exists() and not is_exported_vae:
            index[name] = [None, None]
    (target / INDEX).write_text(json.dumps(index))


def _link_part(source: Source, name: str, target: Path) -> None:
    source.weights[name].link_into(target, source.part(name))
    if (saved := source.part(name) / CONFIG).is_file():
        (target / CONFIG).symlink_to(saved.absolute())
    else:
        config = read_config(source, name)
        plain = config.to_dict() if name in source.encoders else config
        (target / CONFIG).write_text(json.dumps(plain))


def _published_config(source: Source, name: str) -> dict[str, Any]:
    order = [DENOISER, DECODER, *source.family.text_encoders]
    return model_configs(source.family_name, "full")[order.index(name)]


def _model_type(source: Source, name: str) -> Any:
    family = source.family
    if name == CHECKER:
        from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker

        return StableDiffusionSafetyChecker
    if name in family.text_encoders:
        return getattr(transformers, family.text_encoders[name])
    return getattr(diffusers, family.denoiser if name == DENOISER else family.vae)
