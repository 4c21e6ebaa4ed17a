"""Peak resident memory of a worker and its descendants."""

import contextlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from perfsuite.runner.worker import Worker
from perfsuite.worker.memory import high_water_mark

_SAMPLE_SECONDS = 0.01


class TreeMemory:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._descendants_peak = 0

    def peak(self) -> int:
        """In bytes, since the worker started."""
        peaks = self._worker.request("memory")
        self._sample()
        return int(peaks["own"] + max(self._descendants_peak, peaks["ended_child"]))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Also catch children that end within a call. Only for calls that are not timed."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_SAMPLE_SECONDS):
                self._sample()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def _sample(self) -> None:
        total = 0
        for descendant in self._worker.process.descendants():
            with contextlib.suppress(psutil.Error):
                total += high_water_mark(descendant.pid) or descendant.memory_info().rss
        self._descendants_peak = max(self._descendants_peak, total)
