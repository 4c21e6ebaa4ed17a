"""The probes that watch a worker from outside, as they must see its child processes too."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import clock_gettime

import psutil

from perfsuite.host.polling import polling
from perfsuite.measuring.connection import Worker
from perfsuite.measuring.gpu_probe import Gpu
from perfsuite.sdk import Call, Probe
from perfsuite.sdk.metric import CPU_TIME
from perfsuite.worker.probes import memory
from perfsuite.worker.probes.growth import Growth, Kept, resident_bytes
from perfsuite.worker.server import Server

_CPU_CLOCK = 2  # Linux makes the id of a process's CPU clock from this and its inverted pid.

Descendants = Callable[[], Sequence[psutil.Process]]


class Memory(Probe):
    """Reads the peak resident memory of a worker, which has just loaded, and its descendants."""

    metrics = memory.METRICS

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._descendants_peak = self._descendants_peak_in_calls = self._calls = 0
        self._peaks = {memory.AFTER_LOAD.name: self.peak()}

    @property
    def saw_descendants(self) -> bool:
        return self._descendants_peak > 0

    @property
    def early_peak(self) -> int:
        """Return the peak after the second call, which is what one copy of the case needs."""
        return self._peaks[memory.AFTER_SECOND_CALL.name]

    @contextmanager
    def around_calls(self, count: int) -> Iterator[None]:
        self._calls += count
        # Polling would disturb later calls, whose times count.
        with polling(self._sample) if self._calls == 2 else contextlib.nullcontext():
            yield
        if metric := {1: memory.AFTER_FIRST_CALL, 2: memory.AFTER_SECOND_CALL}.get(self._calls):
            self._peaks[metric.name] = self.peak()
        if self._calls == 1:
            self._start_calls()

    def figures(self, call: Call) -> Mapping[str, float]:
        return self._peaks | self._read()

    def peak(self) -> int:
        """Return the most bytes that have been resident since the worker started."""
        return self._read()[memory.PEAK.name]

    def _start_calls(self) -> None:
        """Start the peak of the calls. The first is left out, as it may finish the loading."""
        self._worker.ask(Server.start_memory_of_calls)
        for descendant in self._worker.process.descendants() if self.saw_descendants else ():
            memory.restart_high_water_mark(descendant.pid)
        self._descendants_peak_in_calls = 0

    def _read(self) -> dict[str, int]:
        peaks = self._worker.ask(Server.memory)
        self._sample()
        found = {memory.PEAK.name: peaks["own"] + max(self._descendants_peak, peaks["ended_child"])}
        if "own_in_calls" in peaks:
            others = max(self._descendants_peak_in_calls, peaks["ended_child_in_calls"])
            found[memory.OF_CALLS.name] = peaks["own_in_calls"] + others
        return found

    def _sample(self) -> None:
        total = 0
        for descendant in self._worker.process.descendants():
            with contextlib.suppress(psutil.Error):
                total += memory.high_water_mark(descendant.pid) or descendant.memory_info().rss
        self._descendants_peak = max(self._descendants_peak, total)
        self._descendants_peak_in_calls = max(self._descendants_peak_in_calls, total)


class DescendantsCpu(Probe):
    """Reads the CPU time of the processes that live on between a worker's calls, as servers do."""

    metrics = (CPU_TIME,)

    def __init__(self, descendants: Descendants) -> None:
        self._descendants, self._calls = descendants, 0
        self._starts: dict[int, float] = {}  # the seconds that were used before so many calls

    @contextmanager
    def around_calls(self, count: int) -> Iterator[None]:
        yield
        self._calls += count
        if self._calls == 1:
            self.start_again()

    def start_again(self) -> None:
        """Leave out the calls so far, unless no more follow."""
        self._starts[self._calls] = self._read()

    def figures(self, call: Call) -> Mapping[str, float]:
        start = max(calls for calls in self._starts if calls < self._calls)
        used = max(0, self._read() - self._starts[start])
        return {CPU_TIME.name: used / (self._calls - start)}

    def _read(self) -> float:
        total = 0.0
        for each in self._descendants():
            with contextlib.suppress(psutil.Error, OSError):
                times = each.cpu_times()
                # psutil counts in hundredths of a second, which is too coarse for a few calls.
                exact = psutil.LINUX and clock_gettime(~each.pid << 3 | _CPU_CLOCK)
                total += exact or times.user + times.system
                total += times.children_user + times.children_system
        return total


class OutsideGrowth(Growth):
    """Reads the memory that is kept for each call on the GPU and by the worker's descendants."""

    def __init__(self, descendants: Descendants, gpu: Gpu) -> None:
        def read() -> Kept:
            return Kept(gpu.own_bytes(), sum(resident_bytes(e.pid) or 0 for e in descendants()))

        super().__init__(None, read)

    def wants_more_calls(self, floors: Mapping[str, float]) -> bool:
        """Also follow a rise that is still within the noise, as there is no exact counter here."""
        is_judged = self.metrics[0].name in floors
        return is_judged and (super().wants_more_calls(floors) or self.rises_within_noise)
