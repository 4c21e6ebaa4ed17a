"""Whether two sets of outputs agree."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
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
    "tfloat32": 1e-2,
    "float16": 1e-2,
    "bfloat16": 5e-2,
}


# Across engines, an output's scale is each row's largest value, unless that is an outlier.
_LARGEST_OVER_MEDIAN = 20
_MOST_NAMED = 5
_HALF = ("tfloat32", "float16", "bfloat16")


@dataclass(frozen=True)
class Limits:
    """An element may be off by `atol + rtol * |expected|`."""

    rtol: float | None = None  # default: by dtype
    atol: float | None = None  # default: rtol times the output's typical magnitude
    repeatable: bool = True  # if not, values and lengths may differ
    across_engines: bool = False  # then by `rtol` of each row's scale, and in any float type
    # These are the lowest that a pipeline's image may score. The defaults depend on the precision.
    psnr: float | None = None
    ssim: float | None = None


def first_difference(expected: Outputs, actual: Outputs, limits: Limits) -> str | None:
    """A sentence on the first output that differs, or None if all agree."""
    if missing := [name for name in expected if name not in actual]:
        return f"output {missing[0]!r} is missing"
    if extra := [name for name in actual if name not in expected]:
        return f"output {extra[0]!r} is new"
    for name in expected:
        own = limits
        # A float32 result may have been computed in less. Only the expected side can say so.
        precision = expected[name].get("precision")
        if limits.rtol is None and precision in _HALF and expected[name].get("dtype") == "float32":
            own = replace(limits, rtol=RELATIVE_TOLERANCES[precision])
        if problem := _compare(as_array(expected[name]), as_array(actual[name]), own):
            return f"output {name!r} {problem}"
    return None


def new_keys(expected: Outputs, actual: Outputs) -> list[str]:
    """Name the outputs under a key that `expected` lacks. A further item of a list is not one."""
    if not (extra := [name for name in actual if name not in expected]):
        return []
    known = {path for name in expected for path in _paths_to(name)}

    def is_under_a_new_key(name: str) -> bool:
        first_new = next((path for path in _paths_to(name) if path not in known), ("0",))
        return not first_new[-1].isdigit()

    return list(filter(is_under_a_new_key, extra))


def _paths_to(name: str) -> Iterator[tuple[str, ...]]:
    parts = tuple(name.split("."))
    return (parts[:length] for length in range(1, len(parts) + 1))


def unchecked(outputs: Outputs) -> list[str]:
    """The outputs whose content cannot be compared."""
    return [
        f"{name} ({leaf.get('opaque', 'None')})"
        for name, leaf in outputs.items()
        if "opaque" in leaf or (len(outputs) == 1 and leaf.get("value", 0) is None)
    ]


def non_finite_in(outputs: Outputs) -> Iterator[tuple[str, str]]:
    """The name of each output that holds "NaN" or "Inf", and which."""
    import numpy as np

    for name, leaf in outputs.items():
        array, _ = as_array(leaf)
        if array.dtype.kind in "fc":
            tests = {"NaN": np.isnan, "Inf": np.isinf}
            yield from ((name, kind) for kind, test in tests.items() if test(array).any())


def as_array(leaf: Mapping[str, Any]) -> "tuple[NDArray[Any], str]":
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
    if dtype != actual_dtype and not (limits.across_engines and want.dtype.kind == got.dtype.kind):
        return f"is {actual_dtype}, not {dtype}"
    if want.ndim != got.ndim or (limits.repeatable and want.shape != got.shape):
        return f"has shape {list(got.shape)}, not {list(want.shape)}"
    inexact = want.dtype.kind in "fc"
    if not limits.repeatable:
        spoiled = inexact and np.isfinite(want).all() and not np.isfinite(got).all()
        return "has NaN or Inf, and had none" if spoiled else None
    chosen = limits.rtol is not None or limits.atol is not None
    if not (inexact or (chosen and want.dtype.kind in "iu")):
        return describe_worst(np.asarray(want != got), want, got, "differs")
    finite = np.isfinite(want) & np.isfinite(got)
    misplaced = ~finite & (want != got) & ~(np.isnan(want) & np.isnan(got))
    if misplaced.any():
        return describe_worst(misplaced, want, got, "differs in NaN or Inf")
    rtol = RELATIVE_TOLERANCES.get(dtype, 0) if limits.rtol is None else limits.rtol
    excess = _excess(np.where(finite, want, 0), np.where(finite, got, 0), rtol, limits)
    return describe_worst(excess, want, got, "is out of tolerance")


def _excess(
    want: "NDArray[Any]", got: "NDArray[Any]", rtol: float, limits: Limits
) -> "NDArray[Any]":
    """How far each element is beyond what it is allowed."""
    import numpy as np

    wide = np.result_type(want, np.float64)
    magnitude = np.asarray(np.abs(want.astype(wide)))
    if limits.atol is not None:
        allowed = limits.atol + rtol * magnitude
    elif limits.across_engines and magnitude.size:
        allowed = rtol * np.maximum(magnitude, _row_scales(magnitude))
    else:
        allowed = rtol * (_typical(magnitude) + magnitude)
    with np.errstate(over="ignore"):
        error = np.abs(got.astype(wide) - want.astype(wide))
    return np.asarray(np.maximum(error - allowed, 0))


def _typical(magnitude: "NDArray[Any]") -> float:
    """The median, because one huge element must not excuse errors in all the others."""
    import numpy as np

    nonzero = magnitude[magnitude > 0]
    return float(np.median(nonzero)) if nonzero.size else 0.0


def _row_scales(magnitude: "NDArray[Any]") -> "NDArray[Any]":
    import numpy as np

    batched = magnitude.ndim > 1 and magnitude[0].size > 1
    rows = magnitude if batched else magnitude[np.newaxis]
    scales = np.array([min(row.max(), _LARGEST_OVER_MEDIAN * _typical(row)) for row in rows])
    return scales.reshape(-1, *[1] * (magnitude.ndim - 1)) if batched else np.asarray(scales[0])


def describe_worst(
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


def varying(one: Outputs, other: Outputs, limits: Limits) -> set[str]:
    """Name the outputs in which two calls of the same code differ."""
    both = one.keys() & other.keys()
    differing = {n for n in both if first_difference({n: one[n]}, {n: other[n]}, limits)}
    return differing | (one.keys() ^ other.keys())


def varying_note(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    shown = ", ".join(sorted(names)[:_MOST_NAMED])
    return f"these outputs differ from call to call, and were not compared: {shown}{more}"
