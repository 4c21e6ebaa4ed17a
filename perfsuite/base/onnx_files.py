"""The files that an ONNX model is made of."""

from __future__ import annotations

import mmap
import re
from pathlib import Path
from typing import Any

from perfsuite.base.files import digest_files
from perfsuite.base.libraries import import_library
from perfsuite.errors import CaseError

# How protobuf stores the entry {"location": NAME} of a tensor with external data, up to NAME's
# length. Finding it needs no onnx package.
_EXTERNAL_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")


def with_external_data(model: Path) -> list[Path]:
    names = set()
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        for start, size in [(m.end(), m[1]) for m in _EXTERNAL_LOCATION.finditer(data)]:
            length = size[0] if len(size) == 1 else size[0] - 0x80 + (size[1] << 7)
            names.add(data[start : start + length].decode(errors="replace"))
    return [model, *filter(Path.is_file, (model.parent / name for name in sorted(names)))]


def without_weights(path: Path, *, extra: str | None = None) -> Any:
    """The model, less the weights that lie in other files. `extra` is one that installs onnx."""
    onnx = import_library("onnx", extra=extra, error=CaseError)
    try:
        return onnx.load(path, load_external_data=False)
    except Exception as error:  # protobuf's
        raise CaseError(f"{path} is not an ONNX model: {error}") from error


def digest(model: Path) -> str:
    return digest_files(with_external_data(model))
