"""Peak resident memory of a worker and its descendants."""

import contextlib

import psutil

from perfsuite.measuring.connection import Worker
from perfsuite.worker.probes.memory import high_water_mark


class TreeMemory:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._descendants_peak = 0

    @property
    def saw_descendants(self) -> bool:
        return self._descendants_peak > 0

    def peak(self) -> int:
        """In bytes, since the worker started."""
        peaks = self._worker.request("memory")
        self.sample()
        return int(peaks["own"] + max(self._descendants_peak, peaks["ended_child"]))

    def sample(self) -> None:
        total = 0
        for descendant in self._worker.process.descendants():
            with contextlib.suppress(psutil.Error):
                total += high_water_mark(descendant.pid) or descendant.memory_info().rss
        self._descendants_peak = max(self._descendants_peak, total)
