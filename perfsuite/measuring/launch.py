"""One worker process with a case loaded, and what is measured of it."""

import contextlib
import signal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from perfsuite.errors import CaseError, NotMeasuredError, SetupError
from perfsuite.host.polling import polling
from perfsuite.measuring.connection import Worker
from perfsuite.measuring.gpu_figures import GpuFigures
from perfsuite.measuring.loading import Loading
from perfsuite.measuring.observations import Observations
from perfsuite.measuring.series import series_of
from perfsuite.measuring.tree_memory import TreeMemory
from perfsuite.results.names import EARLY_PEAK, STAGE_PREFIX
from perfsuite.verdict.pairs import Turn
from perfsuite.worker import protocol
from perfsuite.worker.protocol import Message


class Launch:
    """The caller holds the device lock whenever it is awake. Its errors carry its `side`."""

    def __init__(self, side: Observations, *, may_fork: bool = False) -> None:
        self.side = side
        self._traits = side.case.engine.traits
        self.facts: Message = {}  # of a call: its items, flops and cycle
        self.single_threaded = False  # in its latest turn
        self.once: dict[str, float] = {}  # the metrics that have one sample for each launch
        self.growth: float | None = None  # bytes kept for each of the latest calls
        self.grown = 0  # bytes, since the first call
        self._series: dict[str, list[float]] = {}
        self._first_calls: list[Turn] = []
        self._is_closing = False
        self._gpu = GpuFigures(side, self._pids)
        with _errors_of(side):
            self.loading = Loading(side, may_fork=may_fork)
        self._steps = self.loading.steps()

    @property
    def worker(self) -> Worker:
        assert self.loading.worker is not None
        return self.loading.worker

    @property
    def is_alive(self) -> bool:
        return self.worker.alive and self.worker.process.wait(0) is None

    def send_signal(self, number: signal.Signals) -> None:
        if worker := self.loading.worker:
            worker.process.signal_group(number)

    def load_step(self) -> bool:
        """Goes on to the next wait, so that launches can load together. False once it is loaded."""
        with self._own_errors():
            try:
                next(self._steps)
            except StopIteration as end:
                self.facts = end.value
            else:
                return True
        self._memory = TreeMemory(self.worker)
        with self.awake():
            self.once["load_time"] = self.facts["seconds"]
            self.once["peak_rss_load"] = self._memory.peak()
        self.worker.process.await_stop()  # before the lock goes to another process
        return False

    def await_load(self) -> None:
        load_together([self])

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
            with _errors_of(self.side):
                yield
        except CaseError:
            self.side.failed_as_a_fork = self.loading.server is not None
            raise

    def first_calls(self) -> list[Turn]:
        """The first two, made once, with their memory."""
        if not self._first_calls:
            with self._gpu.peak("gpu_memory_first_call"):
                (first,) = self.sample(1, 1, with_cpu=True)
            self.once |= {"first_call": first.wall, "peak_rss_first_call": self._memory.peak()}
            with polling(self._memory.sample), self._gpu.peak("gpu_memory"):
                self._first_calls = [first, *self.sample(1, 1, with_cpu=True)]
            self.once[EARLY_PEAK] = self._memory.peak()
        return self._first_calls

    def read_peak(self) -> None:
        """After the last timed call."""
        self.once["peak_rss"] = self._memory.peak()

    def sample(self, calls: int, count: int, *, with_cpu: bool = False) -> list[Turn]:
        """`with_cpu` is for single turns, which are too short for the energy counter."""
        watch = self._gpu.watch
        energy = watch.gpu.energy() if watch and not with_cpu else None
        # Copying every output from the device would count in its energy.
        how = {"calls": calls, "count": count, "with_cpu": with_cpu, "look_at_all": not energy}
        self.worker.send("sample", **how, shares_core=False)
        turns = self.await_samples()
        if watch:
            seconds = calls * sum(each.wall for each in turns)
            watch.add_energy(energy, calls=calls * count, seconds=seconds)
            watch.note_throttling()
        return turns

    def start_shared_turn(self, calls: int) -> None:
        how = {"calls": calls, "count": 1, "with_cpu": True, "look_at_all": True}
        with self._own_errors():
            self.worker.send("sample", **how, shares_core=True)

    def await_samples(self) -> list[Turn]:
        return list(map(self.turn_of, self.receive_samples()))

    def receive_samples(self) -> list[Message]:
        reply = self.worker.receive()
        samples: list[Message] = reply["samples"]
        self.growth, self.grown = reply["growth"], reply["grown"]
        self.single_threaded = self._is_on_its_own and all(each.get("alone") for each in samples)
        return samples

    def turn_of(self, sample: Message) -> Turn:
        more = {key: sample[key] for key in ("each", "names", "period", "spent") if key in sample}
        parts = {name: self.turn_of(each) for name, each in sample.get("parts", {}).items()}
        if self.single_threaded:
            return Turn(sample["wall"], sample["cpu"], 0, parts, **more)
        # The processes that kept it waiting may be its own.
        queued = sample.get("queued", 0) if self._is_on_its_own else 0
        return Turn(sample["wall"], None, queued, parts, **more)

    @property
    def _is_on_its_own(self) -> bool:
        return not (self._traits.gpu or self._memory.saw_descendants)

    def inputs(self) -> dict[str, Message]:
        return protocol.unpack(self.worker.request("inputs"))

    def outputs(self, inputs: Mapping[str, Any]) -> dict[str, Message]:
        self._require_outputs()
        arrays = {name: {"array": array} for name, array in inputs.items()}
        packed = protocol.pack(arrays, self.worker.process.scratch)
        return protocol.unpack(self.worker.request("outputs", inputs=packed))

    def trace(self) -> dict[str, Message]:
        self._require_outputs()
        return protocol.unpack(self.worker.request("trace"))

    def _require_outputs(self) -> None:
        """The traits are this commit's, while the engine may be an older one's."""
        if not self.facts.get("gives_outputs", self._traits.is_called):
            raise NotMeasuredError("this engine gives no outputs in that version of perfsuite")

    def oracle(self) -> dict[str, Message]:
        return protocol.unpack(self.worker.request("oracle"))

    def time_stages(self) -> None:
        reply = self.worker.request("stages")
        self.once |= {STAGE_PREFIX + name: value for name, value in reply["seconds"].items()}
        self.side.artifacts |= {Path(n).name: Path(n).read_bytes() for n in reply["files"]}

    def finish(self, loaded_workers: int = 1) -> None:
        with contextlib.nullcontext() if self._traits.is_called else self._gpu.peak("gpu_memory"):
            self._series.update(self.worker.request("figures"))
        self.side.add_findings(self.worker.request("findings"))
        self.side.details["items_per_call"] = self.facts["items"]
        self.side.details.setdefault("calls_per_sample", [])
        self.side.details.setdefault("forked", []).append(self.loading.server is not None)
        self._gpu.finish(loaded_workers)
        self.describe()

    def figures(self, turns: Sequence[Turn]) -> dict[str, list[float]]:
        """All of this launch's. `turns` are its samples, of which there may be none."""
        series = self._series | self._gpu.series
        if not turns:
            return series
        of_calls = series_of(turns, self.facts, self.side.case.tails)
        return series | of_calls | {name: [value] for name, value in self.once.items()}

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
        self.side.add_imports(description.pop("imported"))
        self.side.description = description

    def start_closing(self) -> None:
        """A large process takes a while to end, which two can do together."""
        if self.once and self.worker.alive and not self._is_closing:
            self._is_closing = True
            with contextlib.suppress(CaseError):  # the figures are in already
                self.worker.request("close")
            self.worker.process.kill()

    def close(self) -> None:
        try:
            self.start_closing()
        finally:
            self.abandon()

    def abandon(self) -> None:
        self._steps.close()
        if self.loading.worker:
            self.loading.worker.close()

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
            self.abandon()


def load_together(launches: Iterable[Launch]) -> None:
    loading = list(launches)
    while loading := [launch for launch in loading if launch.load_step()]:
        pass


@contextmanager
def _errors_of(side: Observations) -> Iterator[None]:
    try:
        yield
    except CaseError as error:
        error.side = side
        raise
