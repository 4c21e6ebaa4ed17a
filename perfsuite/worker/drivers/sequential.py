"""One call after another, each waited for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from perfsuite.worker import clock, shared_core

METRICS: Sequence[Mapping[str, Any]] = (
    {"name": "latency", "unit": "s", "better": "lower"},
    {"name": "throughput", "unit": "1/s", "better": "higher"},
    {"name": "first_call", "unit": "s", "better": "lower", "gate": "request"},
    {"name": "gflops", "unit": "GFLOP/s", "better": "higher", "gate": "never"},
)


class Sequential:
    def __init__(self, job: Any, call: Callable[[], object], look: clock.Look | None) -> None:
        self._job, self._call, self._look = job, call, look
        self._has_pool = False  # in its latest turn

    def sample(
        self, calls: int, count: int, *, with_cpu: bool, look_at_all: bool, shares_core: bool
    ) -> list[Any]:
        call, synchronize = self._call, self._job.synchronize
        looks = [self._look if look_at_all else None] * (count - 1) + [self._look]
        if with_cpu:
            how = {"shares_core": shares_core, "has_pool": self._has_pool and not shares_core}
            turns = [clock.time_turn(call, synchronize, calls=calls, look=f, **how) for f in looks]
            self._has_pool = not turns[-1]["alone"]
            return turns
        return [{"wall": clock.time_calls(call, synchronize, calls=calls, look=f)} for f in looks]

    def can_share_a_core(self) -> bool:
        return shared_core.can_share(self._call)


def figures(seconds: list[float], items: int, flops: int | None) -> dict[str, list[float]]:
    """Of one launch's samples. The parent calls it, as only it knows which of them count."""
    from statistics import fmean, median

    found = {"latency": seconds, "throughput": [items / fmean(seconds)]}
    return found | ({"gflops": [flops / median(seconds) / 1e9]} if flops else {})
