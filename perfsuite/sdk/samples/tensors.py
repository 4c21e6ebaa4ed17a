"""Turns a sample's value into a model's input, if it fits."""

import json
import math
from typing import Any

from perfsuite.sdk.components import TensorType


def as_input(name: str, value: Any, declared: TensorType) -> Any:
    """Give the array, or raise ValueError with what is wrong with the value."""
    import numpy as np

    wants_text = declared.dtype == "str" or "U" in declared.dtype
    is_cell = isinstance(value, str) and not wants_text  # CSV holds a number or a list as text.
    try:
        array = np.asarray(json.loads(value) if is_cell else value)
    except (RecursionError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in ("U" if wants_text else "biuf"):
        raise ValueError(f"input {name!r} takes {declared.dtype}, not {value!r:.60}")
    if "int" in declared.dtype and array.dtype.kind == "f" and (array % 1).any():
        raise ValueError(f"input {name!r} takes whole numbers")
    rank = len(declared.shape)
    if rank and array.ndim not in (rank, rank - 1):
        raise ValueError(f"input {name!r} has {rank} axes, not {array.ndim}")
    array = array[None] if array.ndim < rank else array  # a batch of one
    for axis, (size, wanted) in enumerate(zip(array.shape, declared.shape, strict=False)):
        if isinstance(wanted, int) and 0 < wanted != size:
            raise ValueError(f"axis {axis} of input {name!r} has the size {wanted}, not {size}")
    if declared.dtype.startswith(("int", "uint", "float")) and declared.dtype in np.sctypeDict:
        limits = (np.finfo if "float" in declared.dtype else np.iinfo)(declared.dtype)
        numbers = array[np.isfinite(array)] if "float" in declared.dtype else array
        require_range(name, numbers, np.array(limits.min).item(), np.array(limits.max).item())
    return array


def require_range(name: str, array: Any, low: float, high: float) -> None:
    """Refuse numbers that would wrap around, overflow, or index past a table."""
    for number in (array.min().item(), array.max().item()) if math.prod(array.shape) else ():
        if not low <= number <= high:
            raise ValueError(f"input {name!r} takes {low:g} to {high:g}, not {number}")
