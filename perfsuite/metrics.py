"""The metrics that a run records, and the figures on which a budget can be set."""

from __future__ import annotations

SECONDS = "s"
BYTES = "B"
JOULES = "J"
RATE = "1/s"

UNITS = {
    "latency": SECONDS,
    "throughput": RATE,
    "load_time": SECONDS,
    "first_call": SECONDS,
    "peak_rss": BYTES,
    "peak_rss_load": BYTES,
    "peak_rss_first_call": BYTES,
}

GATED_ON_REQUEST = ("load_time", "first_call", "peak_rss_load", "peak_rss_first_call")
GATED = tuple(name for name in UNITS if name not in GATED_ON_REQUEST)

# figure -> (metric, statistic). A peak is over its budget if any launch is.
FIGURES = {
    **{name: (name, "max" if unit == BYTES else "median") for name, unit in UNITS.items()},
    **{f"latency_{name}": ("latency", name) for name in ("mean", "p90", "p99")},
}


def more_is_better(unit: str) -> bool:
    return unit == RATE
