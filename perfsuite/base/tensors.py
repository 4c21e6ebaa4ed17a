"""Converting tensors between libraries, and into a form that leaves the worker."""

from __future__ import annotations

import hashlib
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from perfsuite.base.leaves import SCALARS, gives_an_array, is_scipy_sparse, leaves
from perfsuite.errors import CaseError

# Named values, as `portable` gives them.
Leaves = dict[str, dict[str, Any]]

MOST_LEAVES = 1_000_000

_MOST_DENSE_ELEMENTS = 2**22
# What NVIDIA's libraries make of float32 by default: its range, with float16's ten bits.
TF32 = "tfloat32"
_FINEST_FIRST = ("float64", "float32", TF32, "float16", "bfloat16")
FLOATS_IN_NUMPY = ("torch.float16", "torch.float32", "torch.float64")


def is_torch_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def coarsest(dtypes: Iterable[str | None]) -> str:
    known = [dtype for dtype in dtypes if dtype in _FINEST_FIRST]
    return max(known, key=_FINEST_FIRST.index, default="float32")


def portable_leaves(value: Any) -> Leaves:
    found = {}
    for count, (name, leaf) in enumerate(leaves(value)):
        if count == MOST_LEAVES:
            found["the rest"] = {"opaque": f"past {MOST_LEAVES:,} values"}
            break
        try:
            parts = _sparse_parts(leaf) if is_sparse(leaf) else {"": leaf}
            found |= {name + suffix: portable(part) for suffix, part in parts.items()}
        except Exception as error:  # the user's __array__
            raise CaseError(
                f"output {name!r} ({type(leaf).__qualname__}) cannot be read: {error!r}. "
                "Return what it holds instead."
            ) from error
    return found


def is_sparse(leaf: Any) -> bool:
    return is_scipy_sparse(leaf) or (is_torch_tensor(leaf) and "sparse" in str(leaf.layout))


def _sparse_parts(matrix: Any) -> dict[str, Any]:
    """The same for every layout. Dense where it fits, so that a tiny value may stand for a 0."""
    shape = list(matrix.shape)
    if math.prod(shape) <= _MOST_DENSE_ELEMENTS:
        return {"": matrix.to_dense() if is_torch_tensor(matrix) else matrix.toarray()}
    if is_torch_tensor(matrix):
        entries = matrix.to_sparse().coalesce()
        indices, values = to_numpy(entries.indices()), to_numpy(entries.values())
    else:
        entries = matrix.tocoo(copy=True)
        entries.sum_duplicates()
        indices, values = to_numpy([entries.row, entries.col]), entries.data
    kept = (values != 0).any(axis=tuple(range(1, values.ndim)))
    return {".shape": shape, ".indices": indices[:, kept].astype("int64"), ".values": values[kept]}


def portable(leaf: Any) -> dict[str, Any]:
    """A leaf as an array with its dtype, as a JSON value, or as the name of an opaque type."""
    if is_torch_tensor(leaf):
        dtype = str(leaf.dtype).removeprefix("torch.")
        return {"array": to_numpy(leaf), "dtype": dtype}
    if gives_an_array(leaf):
        array = to_numpy(leaf)
        if array.dtype.kind == "O":
            array = array.astype(str)
        dtype = "str" if array.dtype.kind == "U" else array.dtype.name
        # .npy cannot hold extension types such as ml_dtypes' bfloat16.
        extension = array.dtype.kind == "V" and array.dtype.names is None
        return {"array": array.astype("float32") if extension else array, "dtype": dtype}
    if isinstance(leaf, (*SCALARS, list, tuple)):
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
    if tensor.is_floating_point() and str(tensor.dtype) not in FLOATS_IN_NUMPY:
        tensor = tensor.float()  # exact for bfloat16 and the 8-bit types
    return tensor.numpy()


def leading_size(inputs: Mapping[str, Any]) -> int:
    """The batch size: the first axis of the first input that has two or more."""
    shapes = (tuple(tensor.shape) for tensor in inputs.values())
    return max(1, int(next((shape[0] for shape in shapes if len(shape) > 1), 1)))
