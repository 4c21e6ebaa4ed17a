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
        call, looks = self._call, self._begin(count, look_at_all)
        synchronize = self._synchronize
        if with_cpu:
            return [self._turn(call, calls, look, shares_core) for look in looks]
        return [{"wall": clock.time_calls(call, synchronize, calls=calls, look=f)} for f in looks]

    def can_share_a_core(self) -> bool:
        return shared_core.can_share(self._next_call())

    def _next_call(self) -> Callable[[], object]:
        return self._call

    def _begin(self, count: int, at_all: bool) -> list[clock.Look | None]:
        """Returns what looks at each sample. The engine may search for its device, so ask once."""
        self._synchronize = self._job.synchronize
        return [self._look if at_all else None] * (count - 1) + [self._look]

    def _turn(
        self, call: Callable[[], object], calls: int, look: clock.Look | None, shares_core: bool
    ) -> dict[str, Any]:
        how = {"shares_core": shares_core, "has_pool": self._has_pool and not shares_core}
        turn = clock.time_turn(call, self._synchronize, calls=calls, look=look, **how)
        self._has_pool = not turn["alone"]
        return turn


def figures(seconds: list[float], items: float, flops: int | None) -> dict[str, list[float]]:
    """Of one launch's samples. The parent calls it, as only it knows which of them count."""
    from statistics import fmean, median

    found = {"latency": seconds, "throughput": [items / fmean(seconds)]}
    return found | ({"gflops": [flops / median(seconds) / 1e9]} if flops else {})
