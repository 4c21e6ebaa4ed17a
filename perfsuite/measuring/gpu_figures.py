"""What one launch records of its GPU, if it has one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from perfsuite.host.gpu.placement import why_unseen
from perfsuite.host.gpu.watch import GpuWatch
from perfsuite.host.polling import polling
from perfsuite.measuring.observations import Observations

_UNREADABLE = "the monitor may not read it, as where MIG splits the GPU into several instances"


class GpuFigures:
    def __init__(self, side: Observations, worker_pids: Callable[[], set[int]]) -> None:
        self._side = side
        placement = side.subject.placement
        self.watch = GpuWatch(placement.gpu, worker_pids) if placement else None
        self.series: dict[str, list[float]] = {}

    @contextmanager
    def peak(self, metric: str) -> Iterator[None]:
        if self.watch is None:
            yield
            return
        with polling(self.watch.sample):
            yield
        if peak := self.watch.take_peak():
            self._side.details["gpu_memory_method"], self.series[metric] = peak[0], [peak[1]]
        elif self.watch.before is None:
            self._side.note(f"GPU memory was not measured: {_UNREADABLE}")
        else:
            self._side.note("GPU memory was not measured: the monitor saw none in use by this case")

    def finish(self, loaded_workers: int) -> None:
        side, watch = self._side, self.watch
        if watch is None:
            if wanted := side.case.engine.traits.gpu:
                side.note(f"GPU memory was not measured: {why_unseen(wanted)}")
            return
        watch.note_strangers(loaded_workers, in_any_sample=not side.case.engine.traits.is_called)
        figures = {"gpu_memory_before": watch.before, "energy": watch.energy_per_call()}
        self.series |= {name: [value] for name, value in figures.items() if value is not None}
        gpu = watch.gpu
        side.details |= {"gpu": gpu.name, "gpu_uuid": gpu.uuid, "gpu_driver": gpu.driver}
        marks = side.details.setdefault("gpu_disturbances", [])
        marks.append(sorted(watch.disturbances))
        for text in marks[-1]:
            side.disturbances.append(f"in launch {len(marks)}, the GPU {text}")
            side.note(side.disturbances[-1])
