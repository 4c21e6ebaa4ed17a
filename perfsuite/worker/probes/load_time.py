"""The time from an imported library to a callable model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter

from perfsuite.sdk.metric import Figures, Metric
from perfsuite.sdk.probe import Probe

LOAD_TIME = Metric("load_time", "s", better="lower", gate="request", needs_fresh_process=True)


class LoadTime(Probe):
    metrics = (LOAD_TIME,)

    @contextmanager
    def around_load(self) -> Iterator[None]:
        start = perf_counter()
        yield
        self._seconds = perf_counter() - start

    def figures(self, call: Callable[[], object]) -> Figures:
        return {LOAD_TIME.name: self._seconds}
