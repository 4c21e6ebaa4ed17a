"""What one launch does on its GPU: memory, energy, and anything that disturbs it."""

import contextlib
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from perfsuite.host.gpu.devices import Gpu
from perfsuite.sdk.metric import Metric

PEAK, FIRST_CALL, BEFORE, ENERGY = METRICS = (
    Metric("gpu_memory", "B", better="lower"),
    Metric("gpu_memory_first_call", "B", better="lower", gate="request"),
    Metric("gpu_memory_before", "B", better="lower", gate="request", floor=1),
    Metric("energy", "J", better="lower", gate="request"),
)
Pids = Callable[[], set[int]]
BY_PROCESS, BY_DEVICE = "by process", "rise of the whole device"

# The energy counter moves about ten times a second.
_SHORTEST_ENERGY_WINDOW = 0.5
# Through these files, a process computes on CUDA, ROCm, Vulkan or SYCL, and under WSL.
_DEVICE_FILE = re.compile(r"/dev/(nvidia\d+|kfd|dri/render\w+|dxg)")


def has_a_gpu_open(pids: Iterable[int]) -> bool:
    """This shows in a container too, where the monitor's process ids are the host's."""
    for pid in pids:
        with contextlib.suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    if _DEVICE_FILE.fullmatch(str(descriptor.readlink())):
                        return True
    return False


class GpuWatch:
    def __init__(self, gpu: Gpu, worker_pids: Callable[[], set[int]]) -> None:
        """Before the worker has touched the GPU."""
        self.gpu = gpu
        self.before = gpu.used_memory()
        self.disturbances: set[str] = set()
        self._worker_pids = worker_pids
        self._peaks = {BY_PROCESS: 0, BY_DEVICE: 0}
        self._sampled_users: set[frozenset[int]] = set()  # each list of processes that was seen
        self._own_pids: set[int] = set()  # including those that have ended
        self._joules = self._seconds = self._calls = 0.0

    def sample(self) -> None:
        # In a container, the list may be empty, have the host's ids, or show no bytes.
        running, used = self.gpu.processes(), self.gpu.used_memory()
        pids = self._worker_pids()
        self._own_pids |= pids
        self._sampled_users.add(frozenset(running))
        own = sum(running.get(pid) or 0 for pid in pids)
        rise = used - self.before if used is not None and self.before is not None else 0
        for method, value in ((BY_PROCESS, own), (BY_DEVICE, rise)):
            self._peaks[method] = max(self._peaks[method], value)
        self.note_throttling()

    def own_bytes(self) -> int:
        """Read what the worker's processes hold now. It is 0 where only the whole device shows."""
        running = self.gpu.processes()
        return sum(running.get(pid) or 0 for pid in self._worker_pids())

    def take_peak(self) -> tuple[str, int] | None:
        """The method and the bytes, since the last time. None if nothing could be read."""
        self.sample()
        peaks, self._peaks = self._peaks, dict.fromkeys(self._peaks, 0)
        return next(((method, size) for method, size in peaks.items() if size), None)

    def share_of_the_free(self, size: float) -> float:
        """Give a size as a share of the memory that was free before the worker started."""
        total = self.gpu.total_memory()
        return size / max(1, total - (self.before or 0)) if total else 0

    def note_throttling(self) -> None:
        self.disturbances |= {f"was throttled ({reason})" for reason in self.gpu.throttling()}

    def note_strangers(self, loaded: set[int], loaded_workers: int, *, in_any_sample: bool) -> None:
        """Note any process on the GPU but those of the `loaded` workers, even a test's own server.

        `in_any_sample` is for a program that has left the GPU by now.
        """
        ours = self._own_pids | loaded
        for running in self._sampled_users if in_any_sample else [frozenset(self.gpu.processes())]:
            # Where ids are the host's, only their count can be trusted.
            if running - ours if running & ours else len(running) > loaded_workers:
                self.disturbances.add("was used by another process")

    def add_energy(self, start: float | None, *, calls: int, seconds: float) -> None:
        if start is not None and (end := self.gpu.energy()) is not None:
            self._joules += end - start
            self._calls += calls
            self._seconds += seconds

    def energy_per_call(self) -> float | None:
        measured = self._seconds >= _SHORTEST_ENERGY_WINDOW and self._joules > 0
        return self._joules / self._calls if measured else None
