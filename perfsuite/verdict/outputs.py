"""Whether two sets of outputs agree."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Named leaves, each {"array", "dtype"}, {"value"} or {"opaque"}.
Outputs = Mapping[str, Mapping[str, Any]]

# Room for sums taken in another order, through a deep network. Other types must match exactly.
RELATIVE_TOLERANCES = {
    "float64": 1e-7,
    "complex128": 1e-7,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float": 1e-4,  # a Python float often holds a float32 result
    "float16": 1e-2,
    "bfloat16": 5e-2,
}


@dataclass(frozen=True)
class Limits:
    """An element may be off by `atol + rtol * |expected|`."""

    rtol: float | None = None  # default: by dtype
    atol: float | None = None  # default: rtol times the output's typical magnitude
    repeatable: bool = True  # if not, values and lengths may differ


def first_difference(expected: Outputs, actual: Outputs, limits: Limits) -> str | None:
    """A sentence on the first output that differs, or None if all agree."""
    if missing := [name for name in expected if name not in actual]:
        return f"output {missing[0]!r} is missing"
    if extra := [name for name in actual if name not in expected]:
        return f"output {extra[0]!r} is new"
    for name in expected:
        if problem := _compare(_as_array(expected[name]), _as_array(actual[name]), limits):
            return f"output {name!r} {problem}"
    return None


def unchecked(outputs: Outputs) -> list[str]:
    """The outputs whose content cannot be compared."""
    return [
        f"{name} ({leaf.get('opaque', 'None')})"
        for name, leaf in outputs.items()
        if "opaque" in leaf or (len(outputs) == 1 and leaf.get("value", 0) is None)
    ]


def _as_array(leaf: Mapping[str, Any]) -> "tuple[NDArray[Any], str]":
    import numpy as np

    if "array" in leaf:
        return leaf["array"], leaf["dtype"]
    if "opaque" in leaf:
        return np.array(0), leaf["opaque"]
    value = leaf["value"]
    array = np.asarray(value)
    names = {"f": "float", "i": "int", "u": "int", "b": "bool", "U": "str"}
    return array, "None" if value is None else names.get(array.dtype.kind, "int")


def _compare(
    expected: "tuple[NDArray[Any], str]", actual: "tuple[NDArray[Any], str]", limits: Limits
) -> str | None:
    import numpy as np

    (want, dtype), (got, actual_dtype) = expected, actual
    if dtype != actual_dtype:
        return f"is {actual_dtype}, not {dtype}"
    if want.ndim != got.ndim or (limits.repeatable and want.shape != got.shape):
        return f"has shape {list(got.shape)}, not {list(want.shape)}"
    inexact = want.dtype.kind in "fc"
    if not limits.repeatable:
        spoiled = inexact and np.isfinite(want).all() and not np.isfinite(got).all()
        return "has NaN or Inf, and had none" if spoiled else None
    chosen = limits.rtol is not None or limits.atol is not None
    if not (inexact or (chosen and want.dtype.kind in "iu")):
        return _describe(np.asarray(want != got), want, got, "differs")
    finite = np.isfinite(want) & np.isfinite(got)
    misplaced = ~finite & (want != got) & ~(np.isnan(want) & np.isnan(got))
    if misplaced.any():
        return _describe(misplaced, want, got, "differs in NaN or Inf")
    rtol = RELATIVE_TOLERANCES.get(dtype, 0) if limits.rtol is None else limits.rtol
    excess = _excess(np.where(finite, want, 0), np.where(finite, got, 0), rtol, limits.atol)
    return _describe(excess, want, got, "is out of tolerance")


def _excess(
    want: "NDArray[Any]", got: "NDArray[Any]", rtol: float, atol: float | None
) -> "NDArray[Any]":
    """How far each element is beyond what it is allowed."""
    import numpy as np

    wide = np.result_type(want, np.float64)
    magnitude = np.asarray(np.abs(want.astype(wide)))
    if atol is None:
        # The median, because one huge element must not excuse errors in all the others.
        nonzero = magnitude[magnitude > 0]
        atol = rtol * float(np.median(nonzero)) if nonzero.size else 0.0
    with np.errstate(over="ignore"):
        error = np.abs(got.astype(wide) - want.astype(wide))
    return np.asarray(np.maximum(error - (atol + rtol * magnitude), 0))


def _describe(
    badness: "NDArray[Any]", want: "NDArray[Any]", got: "NDArray[Any]", verb: str
) -> str | None:
    import numpy as np

    if not (count := int(np.count_nonzero(badness))):
        return None
    index = tuple(int(axis) for axis in np.unravel_index(np.argmax(badness), badness.shape))
    values = f"{got[index]!s:.60}, not {want[index]!s:.60}"
    if not index:
        return f"{verb}: it is {values}"
    return f"{verb} in {count} of {want.size} elements; the worst, {list(index)}, is {values}"
