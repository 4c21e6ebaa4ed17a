"""A pipeline's folder, and those of its files that run."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite.workloads.diffusion.families import CHECKER, DECODER, DENOISER, FAMILIES, Family
from perfsuite.workloads.diffusion.weights import Weights, read_json

INDEX = "model_index.json"
CONFIG = "config.json"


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
        """All that decides the shapes of the components' inputs."""
        return sorted(filter(Path.is_file, [self.folder / INDEX, *self.folder.glob("*/*.json")]))

    def own_side(self) -> int | None:
        """The image size that the checkpoint's configuration names, if it does."""
        configs = [self.part(name) / CONFIG for name in (DENOISER, DECODER)]
        if not all(map(Path.is_file, configs)):
            return None
        denoiser, vae = map(read_json, configs)
        size = denoiser.get("sample_size")
        blocks = vae.get("block_out_channels") or vae.get("decoder_block_out_channels")
        return int(size * 2 ** (len(blocks) - 1)) if isinstance(size, int) and blocks else None


def tokenizer_of(encoder: str) -> str:
    return encoder.replace("text_encoder", "tokenizer")
