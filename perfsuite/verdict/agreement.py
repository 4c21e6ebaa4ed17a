"""Whether an engine's trace agrees with the reference's, or with an exact result.

A trace is named leaves in the order in which they were computed. Besides its value, a leaf has the
`precision` of its engine, and may have `slack`, by which its tolerance is multiplied because errors
have added up before it, or `image`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from perfsuite.base.tensors import coarsest
from perfsuite.sdk.metric import Metric
from perfsuite.verdict import images
from perfsuite.verdict.outputs import (
    RELATIVE_TOLERANCES,
    Limits,
    Outputs,
    as_array,
    describe_worst,
    first_difference,
)

METRICS = {
    "max_abs_error": Metric("max_abs_error", "", better="lower", gate="never"),
    "psnr": Metric("psnr", "dB", better="higher", gate="never"),
    "ssim": Metric("ssim", "", better="higher", gate="never"),
    "cosine": Metric("cosine", "", better="higher", gate="never"),
    "kl": Metric("kl", "", better="lower", gate="never"),
    "top1": Metric("top1", "", better="higher", gate="never"),
}
_UNIT_ROUNDOFF = {
    "float32": 2.0**-24,
    "tfloat32": 2.0**-10,  # its factors may be cut off, not rounded
    "float16": 2.0**-11,
    "bfloat16": 2.0**-8,
}


@dataclass
class Agreement:
    problem: str | None = None  # the first
    figures: dict[str, float] = field(default_factory=dict)

    def record_error(self, want: Any, got: Any) -> None:
        import numpy as np

        if want.shape == got.shape and want.size and {want.dtype.kind, got.dtype.kind} <= {*"fiub"}:
            with np.errstate(invalid="ignore", over="ignore"):
                errors = np.abs(want.astype("float64") - got.astype("float64"))
            if (finite := np.isfinite(errors)).any():
                worst = max(float(errors[finite].max()), self.figures.get("max_abs_error", 0))
                self.figures["max_abs_error"] = worst


def comparable(trace: Outputs) -> dict[str, Mapping[str, Any]]:
    """Exports keep only tensors, so where there are any, nothing else is compared."""
    arrays = {name: leaf for name, leaf in trace.items() if "array" in leaf}
    return arrays or {name: leaf for name, leaf in trace.items() if leaf.get("value") is not None}


def agree(
    reference: Outputs, trace: Outputs, limits: Limits, earlier: Agreement | None = None
) -> Agreement:
    """It adds to the figures of `earlier` samples."""
    expected, actual = comparable(reference), comparable(trace)
    agreement = Agreement(figures=earlier.figures if earlier else {})
    for name in {**expected, **actual}:
        problem: str | None
        if name in expected and name in actual:
            agreement.record_error(as_array(expected[name])[0], as_array(actual[name])[0])
            problem = _compare_leaf(name, expected[name], actual[name], limits, agreement)
        else:
            problem = f"output {name!r} is {'new' if name in actual else 'missing'}"
        agreement.problem = agreement.problem or problem
    return agreement


def _compare_leaf(
    name: str,
    expected: Mapping[str, Any],
    actual: Mapping[str, Any],
    limits: Limits,
    agreement: Agreement,
) -> str | None:
    import numpy as np

    (want, dtype), (got, actual_dtype) = as_array(expected), as_array(actual)
    is_image = expected.get("image", False)
    for array, whose in ((want, " in the reference"), (got, "")):
        if array.dtype.kind in "fc":
            # An infinity can be meant, as in a mask, but not in every element.
            spoiled = ~np.isfinite(array) if is_image or np.isinf(array).all() else np.isnan(array)
            if spoiled.any():
                where = [int(axis) for axis in np.argwhere(spoiled)[0]]
                count = f"{spoiled.sum()} of {array.size} elements, first at {where}"
                return f"output {name!r} is NaN or Inf{whose} in {count}"
    precision = coarsest([dtype, actual_dtype, expected["precision"], actual["precision"]])
    if is_image and want.shape == got.shape:
        psnr, ssim = images.FLOORS.get(precision, images.FULL_PRECISION_FLOORS)
        likeness = images.compare_images(
            want, got, psnr=_chosen(limits.psnr, psnr), ssim=_chosen(limits.ssim, ssim)
        )
        agreement.figures |= {"psnr": likeness.psnr, "ssim": likeness.ssim}
        return likeness.problem if limits.repeatable else None
    rtol = limits.rtol
    if want.dtype.kind in "fc":
        rtol = _chosen(rtol, RELATIVE_TOLERANCES[precision]) * expected.get("slack", 1)
    limits = replace(limits, rtol=rtol, across_engines=True)
    return first_difference({name: expected}, {name: actual}, limits)


def rounding_bound(oracle: Outputs, leaf: Mapping[str, Any]) -> Any:
    """How far rounding alone can move each sum of products, in the leaf's precision."""
    if oracle["exact"]["value"] and leaf["dtype"] == "float32":
        return 0 * oracle["magnitude"]["array"]
    relative = oracle["terms"]["value"] * _UNIT_ROUNDOFF["float32"]
    if leaf["precision"] in ("tfloat32", "float16", "bfloat16"):
        roundings = 2 if leaf["dtype"] == "float32" else 3  # both factors, and perhaps the result
        relative += roundings * _UNIT_ROUNDOFF[leaf["precision"]]
    return relative * oracle["magnitude"]["array"]


def within_bound(want: Any, got: Any, bound: Any) -> Agreement:
    import numpy as np

    if want.shape != got.shape:
        return Agreement(f"the output has shape {list(got.shape)}, not {list(want.shape)}")
    agreement = Agreement()
    agreement.record_error(want, got)
    with np.errstate(invalid="ignore"):
        excess = np.nan_to_num(np.maximum(np.abs(got - want) - bound, 0), nan=np.inf)
    if problem := describe_worst(excess, want, got, "is off by more than rounding"):
        agreement.problem = f"the output {problem}"
    return agreement


def _chosen(given: float | None, default: float) -> float:
    return default if given is None else given
