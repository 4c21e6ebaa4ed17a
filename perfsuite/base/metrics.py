"""The metrics that a run records, and the figures on which a budget can be set."""

from __future__ import annotations

SECONDS = "s"
BYTES = "B"
JOULES = "J"
RATE = "1/s"

# What perfsuite measures of any call.
OF_A_CALL = {
    "latency": SECONDS,
    "throughput": RATE,
    "load_time": SECONDS,
    "first_call": SECONDS,
    "peak_rss": BYTES,
    "peak_rss_load": BYTES,
    "peak_rss_first_call": BYTES,
}
OF_A_GPU = {
    "gpu_memory": BYTES,
    "gpu_memory_first_call": BYTES,
    "gpu_memory_before": BYTES,
    "device_time": SECONDS,
    "energy": JOULES,
}
TRANSFER_TIMES = ("h2d_time", "d2h_time")
_DISTRIBUTIONS = ("latency", "compute_time", *TRANSFER_TIMES)
UNITS = {
    **OF_A_CALL,
    **OF_A_GPU,
    **dict.fromkeys(_DISTRIBUTIONS, SECONDS),
    "compute_buffer": BYTES,
    "allocator_buffer": BYTES,
    "work_buffer": BYTES,
}
STAGE_PREFIX = "stage_"
_NEVER_GATED = {"gflops": "GFLOP/s", "max_abs_error": "", "psnr": "dB", "ssim": ""}

GATED = ("latency", "throughput", "peak_rss", "compute_buffer", "compute_time", "gpu_memory")
GATED_ON_REQUEST = tuple(name for name in UNITS if name not in GATED)

DEFAULT_CEILING = 0.10
# What a waiver may name besides a metric.
OUTPUTS = "outputs"
COMPARISON = "comparison"

# figure -> (metric, statistic). A peak is over its budget if any launch is.
FIGURES = {
    **{name: (name, "max" if unit == BYTES else "median") for name, unit in UNITS.items()},
    **{
        f"{metric}_{name}": (metric, name)
        for metric in _DISTRIBUTIONS
        for name in ("min", "max", "mean", "p90", "p95", "p99")
    },
}


def unit_of(metric: str) -> str:
    return SECONDS if metric.startswith(STAGE_PREFIX) else (UNITS | _NEVER_GATED)[metric]


def more_is_better(unit: str) -> bool:
    return unit == RATE


def is_never_gated(metric: str) -> bool:
    return metric in _NEVER_GATED


def is_gated_when_stored(metric: str, unit: str) -> bool:
    """A results file may come from another tool, so any metric with a known unit counts."""
    on_request = metric in GATED_ON_REQUEST or metric.startswith(STAGE_PREFIX)
    return unit in (SECONDS, BYTES, JOULES, RATE) and not on_request
