"""Peak resident memory of a worker and its descendants."""

import contextlib
from pathlib import Path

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


def available_memory() -> int:
    """In bytes, within this container's limit if it has one."""
    available = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError, KeyError):  # no cgroup v2, or a limit of "max"
        own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
        group = Path("/sys/fs/cgroup", own)
        usage = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        unreclaimable = int(usage["anon"]) + int(usage["shmem"])
        available = min(available, int((group / "memory.max").read_text()) - unreclaimable)
    return available
