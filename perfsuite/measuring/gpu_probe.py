"""Watches a launch's GPUs from outside, and finds out whether it uses one at all."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import perf_counter

import psutil

from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.host.gpu import watch
from perfsuite.host.gpu.placement import why_unseen
from perfsuite.host.polling import polling
from perfsuite.measuring.observations import Observations
from perfsuite.sdk import Call, Probe

_UNREADABLE = "the monitor may not read it, as where MIG splits the GPU into several instances"
_ROOM_FOR_TWO = 0.45  # of the free memory, for each
_FILLS_IT = 0.8


class Gpu(Probe):
    """Reads a launch's GPU memory and energy, and notes what disturbed the GPU.

    It is made before the worker starts, so that it knows what was in use already.
    """

    metrics = watch.METRICS

    def __init__(self, side: Observations, pids: watch.Pids, others: Sequence[watch.Pids]) -> None:
        """Take the processes of this side, and of each other side that is loaded with it."""
        self._side, self._pids, self._group = side, pids, [pids, *others]
        self._traits, placement = side.case.engine.traits, side.subject.placement
        self._watch = watch.GpuWatch(placement.gpu, pids) if placement else None
        self._figures: dict[str, float] = {}
        self._calls, self._has_a_gpu_open = 0, False
        self.counts_energy = False  # of the calls that are being made

    @property
    def is_in_use(self) -> bool:
        return bool(self._traits.gpu or self._figures)

    @property
    def needs_it_alone(self) -> bool:
        """Say whether a second copy might shrink to fit, and be timed all the same.

        Servers of language models size their cache, or the layers that they offload, by the
        memory that is free.
        """
        is_such_a_server = self._traits.may_use_gpu and self._side.case.workload.streams
        return self.is_in_use and (is_such_a_server or self._share > _ROOM_FOR_TWO)

    @property
    def _share(self) -> float:
        size = max(self._figures.values(), default=0)
        return self._watch.share_of_the_free(size) if self._watch and size else 0

    @contextmanager
    def around_calls(self, count: int) -> Iterator[None]:
        self._calls += count
        if peak := {1: watch.FIRST_CALL.name, 2: watch.PEAK.name}.get(self._calls):
            with self.peak(peak):
                yield
            if self._calls == 2:
                self._require_use()
        elif self._watch and self.is_in_use:
            # The turns of two sides are too short for the energy counter.
            energy = None if len(self._group) > 1 else self._watch.gpu.energy()
            self.counts_energy, start = bool(energy), perf_counter()
            yield
            self._watch.add_energy(energy, calls=count, seconds=perf_counter() - start)
            self._watch.note_throttling()
        else:
            yield

    def own_bytes(self) -> int:
        return self._watch.own_bytes() if self._watch and self.is_in_use else 0

    @contextmanager
    def peak(self, metric: str = watch.PEAK.name) -> Iterator[None]:
        is_watched = self._watch or self._traits.gpu
        with polling(self._sample) if is_watched else contextlib.nullcontext():
            yield
        if is_watched:
            self._sample()
        if self._watch and (peak := self._watch.take_peak()):
            method, size = peak
            # Where only the whole device shows, a CPU case must not get a stranger's rise.
            if self._traits.gpu or method == watch.BY_PROCESS or self._has_a_gpu_open:
                self._figures[metric] = size
                self._side.set_details(gpu_memory_method=method)

    def _sample(self) -> None:
        if self._traits.may_use_gpu and not self._has_a_gpu_open:
            self._has_a_gpu_open = watch.has_a_gpu_open(self._pids())
        if self._watch:
            self._watch.sample()

    def _require_use(self) -> None:
        """The user's own program may have fallen back to the CPU without a word."""
        if not (self._traits.gpu and self._traits.may_use_gpu) or self._figures:
            return
        is_monitored = self._watch is not None and self._watch.before is not None
        if is_monitored or (psutil.LINUX and not self._has_a_gpu_open):
            kind = CaseError if self._watch else EngineUnavailableError
            raise kind(
                'its engine has device = "gpu", but it has used none. It may be a build for the '
                "CPU, or have fallen back to that."
            )

    def figures(self, call: Call) -> Mapping[str, float]:
        side, seen = self._side, self._watch
        if not self.is_in_use:
            return {}
        if seen is None:
            side.note(f"GPU memory was not measured: {why_unseen(self._traits.gpu or 'any')}")
            return {}
        if not self._figures:
            why = _UNREADABLE if seen.before is None else "the monitor saw none in use by this case"
            side.note(f"GPU memory was not measured: {why}")
        if self._traits.may_use_gpu and self._share > _FILLS_IT:
            side.note(
                "it fills the GPU, so `gpu_memory` may show its setting and not its need. Give it "
                "a cache of a fixed size, as vLLM's --kv-cache-memory-bytes does."
            )
        # An engine that makes its own calls has ended its processes by now.
        loaded = {pid for pids in self._group for pid in pids()}
        copies = len(loaded if self._traits.may_use_gpu else self._group)
        seen.note_strangers(loaded, copies, in_any_sample=not self._calls)
        side.set_details(gpu=seen.gpu.name, gpu_uuid=seen.gpu.uuid, gpu_driver=seen.gpu.driver)
        side.add_launch_detail("gpu_disturbances", sorted(seen.disturbances))
        for text in sorted(seen.disturbances):
            side.note_disturbance(f"in launch {side.launches + 1}, the GPU {text}")
        found = {watch.BEFORE.name: seen.before, watch.ENERGY.name: seen.energy_per_call()}
        return self._figures | {name: value for name, value in found.items() if value is not None}
