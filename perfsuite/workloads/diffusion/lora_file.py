"""Reads which layers a LoRA adapts and how strongly, as PEFT or diffusers saved it."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite.base import paths
from perfsuite.base.files import is_lfs_pointer
from perfsuite.errors import CaseError
from perfsuite.sdk import Context, import_library
from perfsuite.workloads.diffusion.families import DENOISER
from perfsuite.workloads.diffusion.options import DiffusionOptions
from perfsuite.workloads.hub import read_json

_FILES = ("pytorch_lora_weights.safetensors", "adapter_model.safetensors")
_PEFT_CONFIG = "adapter_config.json"
_PEFT_PREFIX = "base_model.model"  # of a model saved alone, which is taken for the denoiser
_UP_OF_DOWN = {
    "lora_A": "lora_B",
    "lora.down": "lora.up",
    "lora_linear_layer.down": "lora_linear_layer.up",
}
_DOWN = re.compile(
    rf"(?P<prefix>unet|transformer|text_encoder(?:_\d)?|{re.escape(_PEFT_PREFIX)})\.(?P<layer>.+)"
    rf"\.(?P<down>{'|'.join(map(re.escape, _UP_OF_DOWN))})\.weight"
)


@dataclass(frozen=True)
class Update:
    """A layer's weight gains `scale` times the product of two tensors of the file."""

    layer: str
    down: str
    up: str
    scale: float


@dataclass(frozen=True)
class Lora:
    path: Path
    is_fused: bool
    updates: Mapping[str, list[Update]]  # by component


def read_lora(options: DiffusionOptions, context: Context) -> Lora | None:
    if not options.lora:
        return None
    path = _weights_file(paths.require(context.root, options.lora))
    shapes, metadata = _read_header(path)
    settings = json.loads(metadata.get("lora_adapter_metadata", "{}"))
    if any(key.startswith(_PEFT_PREFIX) for key in shapes):
        if not (config := path.with_name(_PEFT_CONFIG)).is_file():
            raise CaseError(f"{path} needs its {_PEFT_CONFIG} beside it, which has its alpha")
        settings = {f"{_PEFT_PREFIX}.{key}": value for key, value in read_json(config).items()}
    updates: dict[str, list[Update]] = {}
    unread = set(shapes)
    for found in filter(None, map(_DOWN.fullmatch, shapes)):
        prefix, layer, down = found["prefix"], found["layer"], found[0]
        up = f"{prefix}.{layer}.{_UP_OF_DOWN[found['down']]}.weight"
        name = DENOISER if prefix in (_PEFT_PREFIX, options.facts.denoiser_folder) else prefix
        if name not in (DENOISER, *options.facts.text_encoders):
            raise CaseError(f"{path} adapts a {name}, and {options.family} has none")
        if up in shapes:
            scale = options.lora_strength * _own_scale(settings, prefix, layer, shapes[down][0])
            updates.setdefault(name, []).append(Update(layer, down, up, scale))
            unread -= {down, up}
    if unread or not updates:
        raise CaseError(
            f"{path} is not a plain LoRA as PEFT or diffusers saves one: it has "
            f"{min(unread, default='no tensor')}. Fuse it into the pipeline with diffusers, "
            "and set `weights` to what save_pretrained writes."
        )
    return Lora(path, options.fuse_lora, updates)


def _weights_file(given: Path) -> Path:
    found = [given / name for name in _FILES] if given.is_dir() else [given]
    if not (path := next(filter(Path.is_file, found), None)):
        raise CaseError(f"{given} has neither {' nor '.join(_FILES)}")
    if is_lfs_pointer(path):
        raise CaseError(f"{path} is a Git LFS pointer. Run `git lfs pull`.")
    return path


def _read_header(path: Path) -> tuple[dict[str, list[int]], dict[str, str]]:
    safetensors = import_library("safetensors", extra="diffusion", error=CaseError)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: file.get_slice(name).get_shape() for name in names}, file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise CaseError(f"{path} is not a readable .safetensors file: {error}") from error


def _own_scale(settings: Mapping[str, Any], prefix: str, layer: str, rank: int) -> float:
    """PEFT's alpha over the rank. Where no alpha was saved, it is the rank."""
    by_layer = settings.get(f"{prefix}.alpha_pattern") or {}
    own = (alpha for key, alpha in by_layer.items() if re.fullmatch(rf"(.*\.)?({key})", layer))
    alpha = next(own, settings.get(f"{prefix}.lora_alpha", rank))
    return float(alpha / (math.sqrt(rank) if settings.get(f"{prefix}.use_rslora") else rank))
