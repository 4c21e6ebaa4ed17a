"""One worker process with a case loaded, and what is measured of it."""

import contextlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from perfsuite.errors import CaseError, SetupError
from perfsuite.host.gpu.placement import why_unseen
from perfsuite.host.gpu.watch import GpuWatch
from perfsuite.host.polling import polling
from perfsuite.measuring.observations import Observations
from perfsuite.measuring.tree_memory import TreeMemory
from perfsuite.results.names import STAGE_PREFIX
from perfsuite.verdict.pairs import Turn
from perfsuite.worker import protocol
from perfsuite.worker.drivers import sequential
from perfsuite.worker.protocol import Message


class Launch:
    """The caller holds the device lock whenever it is awake. Its errors carry its `side`."""

    def __init__(self, side: Observations) -> None:
        """Starts loading, and returns at once so that two launches can load together."""
        self.side = side
        self._traits = side.case.engine.traits
        self.facts: Message = {}  # of a call: its items, flops and cycle
        self.single_threaded = False  # in its latest turn
        self.once: dict[str, float] = {}  # the metrics that have one sample for each launch
        self._series: dict[str, list[float]] = {}
        self._first_calls: list[Turn] = []
        with self._own_errors():
            self._start()

    def _start(self) -> None:
        subject = self.side.subject
        self._gpu = GpuWatch(subject.placement.gpu, self._pids) if subject.placement else None
        self.worker = subject.start_worker(self.side.on_event)
        self._memory = TreeMemory(self.worker)
        self.worker.send("load", spec=subject.spec, prepared=self.side.prepared)

    def await_load(self) -> None:
        with self.awake():
            self.facts = self.worker.receive()
            if "prepared" in self.facts:
                # It has exported or downloaded, so its memory and imports are not typical.
                self.side.prepared = self.facts["prepared"]
                self.worker.close()
                self._start()
                self.facts = self.worker.receive()
            self.once["load_time"] = self.facts["seconds"]
            self.once["peak_rss_load"] = self._memory.peak()
        self.worker.process.await_stop()  # before the lock goes to another process

    @contextmanager
    def awake(self) -> Iterator[None]:
        """Requests wake the worker. This suspends it again afterwards."""
        try:
            with self._own_errors():
                yield
        finally:
            self.worker.suspend()

    @contextmanager
    def _own_errors(self) -> Iterator[None]:
        try:
            yield
        except CaseError as error:
            error.side = self.side
            raise

    def first_calls(self) -> list[Turn]:
        """The first two, made once, with their memory."""
        if not self._first_calls:
            with self._gpu_peak("gpu_memory_first_call"):
                (first,) = self.sample(1, 1, with_cpu=True)
            self.once |= {"first_call": first.wall, "peak_rss_first_call": self._memory.peak()}
            with polling(self._memory.sample), self._gpu_peak("gpu_memory"):
                self._first_calls = [first, *self.sample(1, 1, with_cpu=True)]
            self.once["peak_rss"] = self._memory.peak()
        return self._first_calls

    def sample(self, calls: int, count: int, *, with_cpu: bool = False) -> list[Turn]:
        """`with_cpu` is for single turns, which are too short for the energy counter."""
        energy = self._gpu.gpu.energy() if self._gpu and not with_cpu else None
        # Copying every output from the device would count in its energy.
        how = {"calls": calls, "count": count, "with_cpu": with_cpu, "look_at_all": not energy}
        samples = self.worker.request("sample", **how)["samples"]
        if self._gpu:
            seconds = calls * sum(each["wall"] for each in samples)
            self._gpu.add_energy(energy, calls=calls * count, seconds=seconds)
            self._gpu.note_throttling()
        on_its_own = not (self._traits.gpu or self._memory.saw_descendants)
        self.single_threaded = on_its_own and all(each.get("alone") for each in samples)
        return [Turn(s["wall"], s["cpu"] if self.single_threaded else None) for s in samples]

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
        self.side.artifacts |= {Path(n).name: Path(n).read_bytes() for n in reply["files"]}

    def finish(self, loaded_workers: int = 1) -> None:
        with contextlib.nullcontext() if self._traits.is_called else self._gpu_peak("gpu_memory"):
            self._series.update(self.worker.request("figures"))
        self.side.add_findings(self.worker.request("findings"))
        self.side.details["items_per_call"] = self.facts["items"]
        self.side.details.setdefault("calls_per_sample", [])
        if self._gpu:
            self._finish_gpu(self._gpu, loaded_workers)
        elif self._traits.gpu:
            self.side.note(f"GPU memory was not measured: {why_unseen(self._traits.gpu)}")
        self.describe()

    def figures(self, seconds: list[float]) -> dict[str, list[float]]:
        """All of this launch's. `seconds` are its samples, of which there may be none."""
        if not seconds:
            return self._series
        of_calls = sequential.figures(seconds, self.facts["items"], self.facts["flops"])
        return self._series | of_calls | {name: [value] for name, value in self.once.items()}

    def _finish_gpu(self, watch: GpuWatch, loaded_workers: int) -> None:
        watch.note_strangers(loaded_workers)
        figures = {"gpu_memory_before": watch.before, "energy": watch.energy_per_call()}
        self._series |= {name: [value] for name, value in figures.items() if value is not None}
        gpu, details = watch.gpu, self.side.details
        details |= {"gpu": gpu.name, "gpu_uuid": gpu.uuid, "gpu_driver": gpu.driver}
        marks = details.setdefault("gpu_disturbances", [])
        marks.append(sorted(watch.disturbances))
        for text in marks[-1]:
            self.side.disturbances.append(f"in launch {len(marks)}, the GPU {text}")
            self.side.note(self.side.disturbances[-1])

    @contextmanager
    def _gpu_peak(self, metric: str) -> Iterator[None]:
        if self._gpu is None:
            yield
            return
        with polling(self._gpu.sample):
            yield
        if peak := self._gpu.take_peak():
            self.side.details["gpu_memory_method"], self._series[metric] = peak[0], [peak[1]]

    def _pids(self) -> set[int]:
        return {self.worker.process.pid, *(each.pid for each in self.worker.process.descendants())}

    def describe(self) -> None:
        """Record what was loaded. Raises SetupError if that was not the side's own code."""
        if self.side.description:
            return
        description = self.worker.request("describe")
        if foreign := description["details"].pop("foreign_files", None):
            raise SetupError(
                f"it imported {foreign[0]}, which is the working tree's code and not its own. "
                "Add the package's parent folder to defaults.pythonpath, and use no absolute path."
            )
        self.side.description = description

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
