"""Which of the files in a model's folder hold its weights."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite.errors import CaseError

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
        """Under plain names, so that a library finds these files and no others."""
        for name, file in zip([self.plain_name, *self.files[1:]], self.files, strict=True):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).symlink_to((folder / file).absolute())


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise CaseError(f"{path} is damaged: {error}") from error


def torch_weights(folder: Path, names: Collection[str]) -> Iterator[Weights]:
    """Each copy of the weights that `names` begin. Its shards need not be among them."""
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
