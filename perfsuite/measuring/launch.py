"""One worker process with a case loaded, and what is measured of it."""

import contextlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from perfsuite.base.metrics import STAGE_PREFIX
from perfsuite.errors import CaseError, SetupError
from perfsuite.host.gpu.devices import all_gpus
from perfsuite.host.gpu.watch import GpuWatch
from perfsuite.host.polling import polling
from perfsuite.measuring.subject import Subject
from perfsuite.measuring.tree_memory import TreeMemory
from perfsuite.verdict.pairs import Turn
from perfsuite.worker import protocol
from perfsuite.worker.protocol import Message


class Launch:
    """One worker with the case loaded. The caller holds the device lock whenever it is awake."""

    def __init__(self, subject: Subject) -> None:
        """Starts loading, and returns at once so that two launches can load together."""
        self.subject = subject
        self.facts: Message = {}  # of a call: its items, flops and cycle
        self.single_threaded = False  # in its latest turn
        self.once: dict[str, float] = {}  # the metrics that have one sample for each launch
        self.series: dict[str, list[float]] = {}  # those that the engine measures itself
        self._second_call: float | None = None
        self._start()

    def _start(self) -> None:
        placement = self.subject.placement
        self._gpu = GpuWatch(placement.gpu, self._pids) if placement else None
        self.worker = self.subject.start_worker()
        self._memory = TreeMemory(self.worker)
        self.worker.send("load", spec=self.subject.spec, prepared=self.subject.prepared)

    def await_load(self) -> None:
        reply = self.worker.receive()
        if "prepared" in reply:
            # That worker has exported or downloaded, so its memory and imports are not typical.
            self.subject.prepared = reply["prepared"]
            self.worker.close()
            self._start()
            reply = self.worker.receive()
        self.facts = reply
        self.once["load_time"] = reply["seconds"]
        self.once["peak_rss_load"] = self._memory.peak()
        self.worker.suspend()
        self.worker.process.await_stop()  # before the lock goes to another process

    @contextmanager
    def awake(self) -> Iterator[None]:
        """Requests wake the worker. This suspends it again afterwards."""
        try:
            yield
        finally:
            self.worker.suspend()

    def first_calls(self) -> float:
        """Make the first two calls, once, noting their memory. Returns the time of the second."""
        if self._second_call is not None:
            return self._second_call
        with self._gpu_peak("gpu_memory_first_call"):
            self.once["first_call"] = self.turn(1).wall
        self.once["peak_rss_first_call"] = self._memory.peak()
        with polling(self._memory.sample), self._gpu_peak("gpu_memory"):
            self._second_call = self.turn(1).wall
        self.once["peak_rss"] = self._memory.peak()
        return self._second_call

    def turn(self, calls: int) -> Turn:
        reply = self.worker.request("turn", calls=calls)
        on_cpu = not self.subject.case.engine.traits.gpu
        self.single_threaded = on_cpu and reply["alone"] and not self._memory.saw_descendants
        if self._gpu:
            self._gpu.note_throttling()
        return Turn(reply["wall"], reply["cpu"] if self.single_threaded else None)

    def time(self, calls: int, samples: int) -> list[float]:
        energy = self._gpu.gpu.energy() if self._gpu else None
        # Copying every output from the device would count in its energy.
        reply = self.worker.request("time", calls=calls, samples=samples, look_at_all=not energy)
        seconds: list[float] = reply["seconds"]
        if self._gpu:
            self._gpu.add_energy(energy, calls=calls * samples, seconds=calls * sum(seconds))
            self._gpu.note_throttling()
        return seconds

    def inputs(self) -> dict[str, Message]:
        return protocol.unpack(self.worker.request("inputs"))

    def outputs(self, inputs: Mapping[str, Any]) -> dict[str, Message]:
        arrays = {name: {"array": array} for name, array in inputs.items()}
        packed = protocol.pack(arrays, self.worker.process.scratch)
        return protocol.unpack(self.worker.request("outputs", inputs=packed))

    def trace(self) -> dict[str, Message]:
        return protocol.unpack(self.worker.request("trace"))

    def oracle(self) -> dict[str, Message]:
        return protocol.unpack(self.worker.request("oracle"))

    def time_stages(self) -> None:
        reply = self.worker.request("stages")
        self.once |= {STAGE_PREFIX + name: value for name, value in reply["seconds"].items()}
        self.subject.artifacts |= {Path(n).name: Path(n).read_bytes() for n in reply["files"]}

    def finish(self, loaded_workers: int = 1) -> None:
        is_called = self.subject.case.engine.traits.is_called
        with contextlib.nullcontext() if is_called else self._gpu_peak("gpu_memory"):
            figures = self.worker.request("figures")
        self.series |= figures
        self.subject.add_findings(self.worker.request("findings"))
        if self._gpu:
            self._finish_gpu(self._gpu, loaded_workers)
        elif vendor := self.subject.case.engine.traits.gpu:
            reason = all_gpus(vendor)
            why = reason if isinstance(reason, str) else "the visible device is not a whole GPU"
            self.subject.note(f"GPU memory was not measured: {why}")
        self.describe()

    def _finish_gpu(self, watch: GpuWatch, loaded_workers: int) -> None:
        watch.note_strangers(loaded_workers)
        figures = {"gpu_memory_before": watch.before, "energy": watch.energy_per_call()}
        self.series |= {name: [value] for name, value in figures.items() if value is not None}
        gpu, details = watch.gpu, self.subject.details
        details |= {"gpu": gpu.name, "gpu_uuid": gpu.uuid, "gpu_driver": gpu.driver}
        marks = details.setdefault("gpu_disturbances", [])
        marks.append(sorted(watch.disturbances))
        for text in marks[-1]:
            self.subject.note(f"in launch {len(marks)}, the GPU {text}")

    @contextmanager
    def _gpu_peak(self, metric: str) -> Iterator[None]:
        if self._gpu is None:
            yield
            return
        with polling(self._gpu.sample):
            yield
        if peak := self._gpu.take_peak():
            self.subject.details["gpu_memory_method"], self.series[metric] = peak[0], [peak[1]]

    def _pids(self) -> set[int]:
        return {self.worker.process.pid, *(each.pid for each in self.worker.process.descendants())}

    def describe(self) -> None:
        """Record what was loaded. Raises SetupError if that was not the side's own code."""
        if self.subject.description:
            return
        description = self.worker.request("describe")
        if foreign := description["details"].pop("foreign_files", None):
            raise SetupError(
                f"it imported {foreign[0]}, which is the working tree's code and not its own. "
                "Add the package's parent folder to defaults.pythonpath, and use no absolute path."
            )
        self.subject.description = description

    def close(self) -> None:
        try:
            if self.worker.alive and self.once:
                with contextlib.suppress(CaseError):  # the figures are in already
                    self.worker.request("close")
        finally:
            self.worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        else:
            self.worker.close()
