"""The time from an imported library to a callable model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any

METRICS: Sequence[Mapping[str, Any]] = (
    {"name": "load_time", "unit": "s", "better": "lower", "gate": "request"},
)


def timed_load(job: Any, prepared: Mapping[str, Any]) -> tuple[Callable[[], object], float]:
    start = perf_counter()
    call = job.load(prepared)
    if job.synchronize:
        job.synchronize()
    return call, perf_counter() - start
