"""Naming the tensors inside nested values, and converting them between libraries."""

from __future__ import annotations

import dataclasses
import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# Named values, as `portable` gives them.
Leaves = dict[str, dict[str, Any]]

_FINEST_FIRST = ("float64", "float32", "float16", "bfloat16")
_SCALARS = (bool, int, float, str, type(None))
_FLOATS_IN_NUMPY = ("torch.float16", "torch.float32", "torch.float64")


def is_torch_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def flatten(value: Any) -> dict[str, Any]:
    """Name each leaf by its path: `logits`, `hidden.0`, or `output` for a lone value."""
    return dict(_leaves(value, ""))


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, Mapping):
        if dataclasses.is_dataclass(value):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        elif isinstance(value, tuple) and hasattr(value, "_asdict"):
            value = value._asdict()
    if isinstance(value, Mapping) and value:
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list | tuple) and not _is_flat(value):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path or 'output'}.{index}")
    else:
        yield path or "output", value


def _is_flat(items: list[Any] | tuple[Any, ...]) -> bool:
    kinds = set(map(type, items))
    return kinds <= {int, float} or kinds == {str} or kinds == {bool}


def coarsest(dtypes: Iterable[str | None]) -> str:
    known = [dtype for dtype in dtypes if dtype in _FINEST_FIRST]
    return max(known, key=_FINEST_FIRST.index, default="float32")


def portable_leaves(value: Any) -> Leaves:
    return {name: portable(leaf) for name, leaf in flatten(value).items()}


def portable(leaf: Any) -> dict[str, Any]:
    """A leaf as an array with its dtype, as a JSON value, or as the name of an opaque type."""
    if is_torch_tensor(leaf):
        dtype = str(leaf.dtype).removeprefix("torch.")
        return {"array": to_numpy(leaf), "dtype": dtype}
    if hasattr(leaf, "__array__") or hasattr(leaf, "__array_interface__"):
        array = to_numpy(leaf)
        if array.dtype.kind == "O":
            array = array.astype(str)
        dtype = "str" if array.dtype.kind == "U" else array.dtype.name
        # .npy cannot hold extension types such as ml_dtypes' bfloat16.
        extension = array.dtype.kind == "V" and array.dtype.names is None
        return {"array": array.astype("float32") if extension else array, "dtype": dtype}
    if isinstance(leaf, (*_SCALARS, list, tuple)):
        return {"value": leaf}
    if isinstance(leaf, Mapping):
        return {"value": []}
    if isinstance(leaf, bytes | bytearray):
        return {"value": f"sha256:{hashlib.sha256(leaf).hexdigest()}"}
    if isinstance(leaf, set | frozenset):
        return {"value": sorted(map(repr, leaf))}
    if isinstance(leaf, complex):
        return {"value": [leaf.real, leaf.imag]}
    return {"opaque": type(leaf).__qualname__}


def to_numpy(tensor: Any) -> Any:
    import numpy as np

    if not is_torch_tensor(tensor):
        return np.asarray(tensor)
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and str(tensor.dtype) not in _FLOATS_IN_NUMPY:
        tensor = tensor.float()  # exact for bfloat16 and the 8-bit types
    return tensor.numpy()


def leading_size(inputs: Mapping[str, Any]) -> int:
    """The batch size: the first axis of the first input that has two or more."""
    shapes = (tuple(tensor.shape) for tensor in inputs.values())
    return max(1, int(next((shape[0] for shape in shapes if len(shape) > 1), 1)))
