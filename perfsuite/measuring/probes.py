"""The probes that watch a worker from outside, as they must see its child processes too."""

import contextlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter

import psutil

from perfsuite.host.gpu import watch
from perfsuite.host.gpu.placement import why_unseen
from perfsuite.host.polling import polling
from perfsuite.measuring.connection import Worker
from perfsuite.measuring.observations import Observations
from perfsuite.sdk import Call, Probe
from perfsuite.worker.probes import memory
from perfsuite.worker.server import Server

_UNREADABLE = "the monitor may not read it, as where MIG splits the GPU into several instances"


class Memory(Probe):
    """Reads the peak resident memory of a worker, which has just loaded, and its descendants."""

    metrics = memory.METRICS

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._descendants_peak = self._calls = 0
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

    def figures(self, call: Call) -> Mapping[str, float]:
        return {**self._peaks, memory.PEAK.name: self.peak()}

    def peak(self) -> int:
        """Return the most bytes that have been resident since the worker started."""
        peaks = self._worker.ask(Server.memory)
        self._sample()
        return peaks["own"] + max(self._descendants_peak, peaks["ended_child"])

    def _sample(self) -> None:
        total = 0
        for descendant in self._worker.process.descendants():
            with contextlib.suppress(psutil.Error):
                total += memory.high_water_mark(descendant.pid) or descendant.memory_info().rss
        self._descendants_peak = max(self._descendants_peak, total)


class Gpu(Probe):
    """Reads a launch's GPU memory and energy, and notes what disturbed the GPU.

    It is made before the worker starts, so that it knows what was in use already.
    """

    metrics = watch.METRICS

    def __init__(self, side: Observations, pids: watch.Pids, *, loaded_workers: int) -> None:
        self._side, self._loaded_workers = side, loaded_workers
        placement = side.subject.placement
        self._watch = watch.GpuWatch(placement.gpu, pids) if placement else None
        self._figures: dict[str, float] = {}
        self._calls = 0
        self.counts_energy = False  # of the calls that are being made

    @contextmanager
    def around_calls(self, count: int) -> Iterator[None]:
        self._calls += count
        if self._watch is None:
            yield
            return
        peak = {1: watch.FIRST_CALL.name, 2: watch.PEAK.name}.get(self._calls)
        # The first calls, and the turns of two sides, are too short for the energy counter.
        energy = None if peak or self._loaded_workers > 1 else self._watch.gpu.energy()
        self.counts_energy, start = bool(energy), perf_counter()
        with self.peak(peak) if peak else contextlib.nullcontext():
            yield
        self._watch.add_energy(energy, calls=count, seconds=perf_counter() - start)
        self._watch.note_throttling()

    @contextmanager
    def peak(self, metric: str = watch.PEAK.name) -> Iterator[None]:
        if self._watch is None:
            yield
            return
        with polling(self._watch.sample):
            yield
        if peak := self._watch.take_peak():
            method, self._figures[metric] = peak
            self._side.set_details(gpu_memory_method=method)
        elif self._watch.before is None:
            self._side.note(f"GPU memory was not measured: {_UNREADABLE}")
        else:
            self._side.note("GPU memory was not measured: the monitor saw none in use by this case")

    def figures(self, call: Call) -> Mapping[str, float]:
        side, seen = self._side, self._watch
        if seen is None:
            if wanted := side.case.engine.traits.gpu:
                side.note(f"GPU memory was not measured: {why_unseen(wanted)}")
            return {}
        # An engine that makes its own calls has ended its processes by now.
        seen.note_strangers(self._loaded_workers, in_any_sample=not self._calls)
        side.set_details(gpu=seen.gpu.name, gpu_uuid=seen.gpu.uuid, gpu_driver=seen.gpu.driver)
        side.add_launch_detail("gpu_disturbances", sorted(seen.disturbances))
        for text in sorted(seen.disturbances):
            side.note_disturbance(f"in launch {side.launches + 1}, the GPU {text}")
        found = {watch.BEFORE.name: seen.before, watch.ENERGY.name: seen.energy_per_call()}
        return self._figures | {name: value for name, value in found.items() if value is not None}
