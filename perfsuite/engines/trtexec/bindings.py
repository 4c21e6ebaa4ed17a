"""An engine's inputs and outputs, as trtexec names them in its log and writes them to files."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite.base.libraries import import_library
from perfsuite.engines.profiles import Shape
from perfsuite.errors import CaseError

_CREATED = re.compile(
    r"\[I\] (?:Created )?([Ii]n|[Oo]ut)put binding for (.*) "
    r"(?:with dimensions ([-\dx]*)|is dynamic and will be created)"
)
_WRITTEN = re.compile(
    r"Writing file for (?:in|out)put binding (.*) \(with datatype (\w+) and dimensions [-\d.]*\) "
    r"to (\S+)"
)
# Not JSON: names are not escaped, NaN is `nan`, and a sentence may precede the values.
_EXPORTED = re.compile(
    r'\{ "name" : "(.*)"\n.*"dimensions" : "(.*)"\n.*"values" : \[ '
    r"(?:Final shape is (.*) reported by the output allocator\.\n)?(.*) \]"
)
# Those in which an element fills whole bytes, with their names in numpy or ml_dtypes, and sizes.
_TYPES = {
    "fp32": ("float32", 4),
    "fp16": ("float16", 2),
    "bf16": ("bfloat16", 2),
    "fp8": ("float8_e4m3fn", 1),
    "int64": ("int64", 8),
    "int32": ("int32", 4),
    "int8": ("int8", 1),
    "uint8": ("uint8", 1),
    "bool": ("bool", 1),
}
NOT_IN_NUMPY = ("bfloat16", "float8_e4m3fn")


@dataclass(frozen=True)
class Binding:
    name: str
    is_input: bool
    shape: Shape | None  # None if it depends on the data
    dtype: str | None  # None if trtexec does not say, or packs several elements into a byte
    file: Path | None  # None unless one holds just this tensor, with no padding


def read_bindings(log: str, folder: Path) -> list[Binding]:
    """In the engine's order. `folder` is where --dumpRawBindingsToFile has written."""
    written = {name: (spelled, file) for name, spelled, file in _WRITTEN.findall(log)}
    uses = Counter(file for _, file in written.values())  # "a/b" and "a:b" share a file
    found = {}  # each stream repeats the lines
    for created in _CREATED.finditer(log):
        direction, name, axes = created.groups()
        shape = None if axes is None or "-" in axes else _shape(axes)
        spelled, file = written.get(name, ("", ""))
        dtype, size = _TYPES.get(spelled, (None, 0))
        is_input, path = direction.lower() == "in", folder / file
        is_plain = (
            dtype
            and shape is not None
            and path.is_file()
            and path.stat().st_size == math.prod(shape) * size
            and (is_input or uses[file] == 1)
        )
        found[name] = Binding(name, is_input, shape, dtype, path if is_plain else None)
    return list(found.values())


def write_raw(path: Path, array: Any, dtype: str) -> None:
    import numpy as np

    # For an empty tensor, trtexec allocates a byte and wants as many.
    path.write_bytes(np.asarray(array).astype(_numpy_type(dtype)).tobytes() or b"\0")


def read_raw(path: Path, dtype: str, shape: Shape) -> Any:
    import numpy as np

    return np.fromfile(path, _numpy_type(dtype), count=math.prod(shape)).reshape(shape)


def read_exported(text: str, dtypes: dict[str, str | None]) -> dict[str, Any]:
    """Those outputs of --exportOutput that `dtypes` names. Floats have only six digits."""
    import numpy as np

    arrays = {}
    for name, axes, final_axes, listed in _EXPORTED.findall(text):
        if name in dtypes:
            dtype = dtypes[name] or "float32"
            number = float if "float" in dtype else int
            values = np.array([number(each) for each in listed.split(", ") if each])
            arrays[name] = values.astype(_numpy_type(dtype)).reshape(_shape(final_axes or axes))
    return arrays


def _shape(axes: str) -> Shape:
    return tuple(int(axis) for axis in axes.split("x") if axis)


def _numpy_type(dtype: str) -> Any:
    if dtype in NOT_IN_NUMPY:
        return getattr(import_library("ml_dtypes", error=CaseError), dtype)
    return dtype
