"""Describes a pipeline's folder, and those of its files that run."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite.workloads.diffusion.families import CHECKER, DECODER, DENOISER, FAMILIES, Family
from perfsuite.workloads.hub import read_json

ONNX_FILE = "model.onnx"

_STEM = r"(?P<stem>model|pytorch_model|diffusion_pytorch_model)"
_FORMAT = r"\.(?P<format>safetensors|bin)"
_VARIANT = r"(?:\.(?P<variant>\w+))?"
_WHOLE = re.compile(_STEM + _VARIANT + _FORMAT)
_INDEXES = (
    re.compile(rf"{_STEM}{_FORMAT}\.index{_VARIANT}\.json"),
    re.compile(rf"{_STEM}{_FORMAT}{_VARIANT}\.index\.json"),  # as older diffusers named it
)
_USUAL_VARIANTS = {"float16": "fp16", "bfloat16": "bf16"}

INDEX = "model_index.json"
CONFIG = "config.json"


@dataclass(frozen=True)
class Weights:
    files: list[str]  # the first names the others, if there are any
    plain_name: str  # of the first, without its variant
    variant: str | None = None

    @property
    def is_onnx(self) -> bool:
        return self.plain_name == ONNX_FILE

    @property
    def is_safetensors(self) -> bool:
        return ".safetensors" in self.plain_name

    def link_into(self, target: Path, folder: Path) -> None:
        """Link the files under plain names, so that a library finds these and no others."""
        for name, file in zip([self.plain_name, *self.files[1:]], self.files, strict=True):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).symlink_to((folder / file).absolute())


def torch_weights(folder: Path, names: Collection[str]) -> Iterator[Weights]:
    """Find each copy of the weights whose first file is in `names`. Its shards need not be."""
    for name in sorted(names):
        if found := _WHOLE.fullmatch(name):
            yield Weights([name], "{stem}.{format}".format(**found.groupdict()), found["variant"])
        elif found := next(filter(None, (each.fullmatch(name) for each in _INDEXES)), None):
            shards = sorted(set(read_json(folder / name).get("weight_map", {}).values()))
            plain = "{stem}.{format}.index.json".format(**found.groupdict())
            yield Weights([name, *shards], plain, found["variant"])


def preference(
    weights: Weights, here: Collection[str], variant: str | None, dtype: str
) -> tuple[bool, ...]:
    """Sorts the best first. Short of the variant asked for, what needs no download is best."""
    return (
        variant is not None and weights.variant != variant,
        not all(name in here for name in weights.files),
        weights.variant is not None,
        weights.variant != _USUAL_VARIANTS.get(dtype),
        weights.variant not in _USUAL_VARIANTS.values(),
        not weights.is_safetensors,
    )


@dataclass(frozen=True)
class Source:
    folder: Path
    family_name: str
    is_onnx: bool
    encoders: list[str]  # those that the pipeline is built with
    weights: Mapping[str, Weights]  # of the parts that are loaded

    @classmethod
    def from_json(cls, plain: Mapping[str, Any]) -> Source:
        weights = {name: Weights(**each) for name, each in plain["weights"].items()}
        folder = Path(plain["folder"])
        return cls(folder, plain["family_name"], plain["is_onnx"], plain["encoders"], weights)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"folder": str(self.folder)}

    @property
    def family(self) -> Family:
        return FAMILIES[self.family_name]

    @property
    def has_onnx_checker(self) -> bool:
        return CHECKER in self.weights and self.weights[CHECKER].is_onnx

    @property
    def variants(self) -> list[str]:
        return sorted({each.variant for each in self.weights.values() if each.variant})

    def part(self, name: str) -> Path:
        if name == DECODER:
            return self.folder / (DECODER if self.is_onnx else "vae")
        return self.folder / (self.family.denoiser_folder if name == DENOISER else name)

    def part_names(self) -> list[str]:
        return [*self.encoders, DENOISER, DECODER]

    def weight_files(self, name: str) -> list[Path]:
        return [self.part(name) / file for file in self.weights[name].files]

    def files(self, name: str) -> list[Path]:
        return sorted(filter(Path.is_file, [self.part(name) / CONFIG, *self.weight_files(name)]))

    def loaded_files(self) -> list[Path]:
        return [path for name in self.weights for path in self.files(name)]

    def small_files(self) -> list[Path]:
        """List the files that decide the shapes of the components' inputs."""
        return sorted(filter(Path.is_file, [self.folder / INDEX, *self.folder.glob("*/*.json")]))

    def own_side(self) -> int | None:
        """Give the image size that the checkpoint's configuration names, if it names one."""
        configs = [self.part(name) / CONFIG for name in (DENOISER, DECODER)]
        if not all(map(Path.is_file, configs)):
            return None
        denoiser, vae = map(read_json, configs)
        size = denoiser.get("sample_size")
        blocks = vae.get("block_out_channels") or vae.get("decoder_block_out_channels")
        return int(size * 2 ** (len(blocks) - 1)) if isinstance(size, int) and blocks else None


def tokenizer_of(encoder: str) -> str:
    return encoder.replace("text_encoder", "tokenizer")
