"""One worker process with a case loaded."""

import contextlib
import random
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, Self, TypeVar

import psutil

from perfsuite.errors import CaseError, SetupError
from perfsuite.host.gpu.watch import Pids
from perfsuite.measuring.connection import Worker
from perfsuite.measuring.gpu_probe import Gpu
from perfsuite.measuring.launching.loader import Loader, Loading, Started
from perfsuite.measuring.probes import DescendantsCpu, Memory, OutsideGrowth
from perfsuite.results.names import STAGE_PREFIX
from perfsuite.sdk.metric import CPU_TIME
from perfsuite.worker import protocol
from perfsuite.worker.drivers.batched import CYCLE_STARTUP, FIRST_CALL, STARTUP
from perfsuite.worker.drivers.each_call import SingleCalls
from perfsuite.worker.messages import Timing, Turn
from perfsuite.worker.outputs import Outputs
from perfsuite.worker.probes.load_time import LOAD_TIME
from perfsuite.worker.protocol import NamedLeaves
from perfsuite.worker.server import Server

T = TypeVar("T")
# The request by which the worker's half of a driver takes a turn.
Take = Callable[[Any, Turn], list[Timing]]

_MOST_COLD_CALLS = 200


class Launch:
    """One side's worker, from its start to its end.

    `load_together` comes first. The worker is then suspended except within `awake`, where every
    other request is made while the caller holds the device lock. An error in either is recorded
    as the side's failure.
    """

    def __init__(
        self, loader: Loader, how: Loading | None = None, others: Sequence[Pids] = ()
    ) -> None:
        self.side, self._loader = loader.side, loader
        self.is_single_threaded = False  # in its latest turn
        self._figures: dict[str, list[float]] = {}
        self._first_calls: list[Timing] = []
        self._cold_seconds: list[float] = []
        self._is_open = False
        self._worker: Worker | None = None
        self._loading = loader.load(how or Loading())
        with self._own_errors():
            self.gpu = Gpu(self.side, self.pids, others)
        self.descendants_cpu = DescendantsCpu(self._descendants)
        self._growth = OutsideGrowth(self._descendants, self.gpu)

    @property
    def worker(self) -> Worker:
        assert self._worker is not None
        return self._worker

    def send_signal(self, number: signal.Signals) -> None:
        if self._worker:
            self._worker.process.signal_group(number)

    def load_step(self) -> bool:
        """Go on loading until the next wait. Return False once it is loaded."""
        with self._own_errors():
            try:
                self._worker = next(self._loading) or self._worker
            except StopIteration as end:
                self.started: Started = end.value
            else:
                return True
        self.facts, self._is_open = self.started.facts, True
        self.side.calls_per_cycle = self.facts["cycle"]
        self.side.refused = frozenset(self.facts["refused"])
        with self.awake():
            self.memory = Memory(self.worker)
        self.worker.process.await_stop()  # before the lock goes to another process
        return False

    @contextmanager
    def awake(self) -> Iterator[None]:
        """Suspend the worker after this block, in which any request wakes it."""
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
            self.side.fail(error)
            raise

    def first_calls(self) -> list[Timing]:
        """Make the first two calls, unless they have been made, and return their timings."""
        while len(self._first_calls) < 2:
            self._first_calls += self.take(SingleCalls.take, Turn(calls=1))
        first = self._first_calls[0].wall
        self._figures |= {FIRST_CALL.name: [first], STARTUP.name: [self.started.seconds + first]}
        return self._first_calls

    def call_each_input(self) -> None:
        """Go through all the samples or sizes once, to see what the calls do."""
        for _ in range(self.facts["cycle"] - len(self.first_calls())):
            self.take(SingleCalls.take, Turn(calls=1, is_paired=False))  # `timeout` is for each.

    def call_each_size(self) -> None:
        """Finish the first pass through a cycle, in which each size may compile or allocate."""
        calls, sizes = list(self.first_calls()), self.facts["cycle"]
        while len(calls) < sizes:
            calls += self.take(SingleCalls.take, Turn(calls=1))
        if sizes > 1:
            self._figures[CYCLE_STARTUP.name] = [sum(each.wall for each in calls[1:sizes])]

    @contextmanager
    def around_calls(self, count: int) -> Iterator[None]:
        """Have the parent's probes watch the next `count` calls, which are made within this."""
        with contextlib.ExitStack() as stack:
            for probe in (self._growth, self.descendants_cpu, self.memory, self.gpu):
                stack.enter_context(probe.around_calls(count))
            yield

    def take(self, request: Take, turn: Turn) -> list[Timing]:
        with self.around_calls(turn.calls * turn.timings):
            # Copying every output from the device would count in its energy.
            turn = replace(turn, looks_at_all=not self.gpu.counts_energy)
            timings = self.worker.ask(request, turn)
        return self._as_far_as_known(timings)

    def start_turn(self, request: Take, turn: Turn) -> Callable[[], list[Timing]]:
        """Let the worker run, and return a function that waits for its timings."""
        with self._own_errors():
            reply = self.worker.start(request, turn)

        def timings() -> list[Timing]:
            with self.around_calls(turn.calls * turn.timings):
                return self._as_far_as_known(reply())

        return timings

    def wants_more_calls(self, floors: Mapping[str, float]) -> bool:
        wanted = self._growth.wants_more_calls(floors)
        return self.worker.ask(Server.wants_more_calls, floors) or wanted

    def _as_far_as_known(self, timings: list[Timing]) -> list[Timing]:
        """Drop CPU times and waits where they miss work on a GPU or in other processes."""
        is_on_its_own = not (self.gpu.is_in_use or self.memory.saw_descendants)
        self.is_single_threaded = is_on_its_own and all(t.is_single_threaded for t in timings)

        def known(timing: Timing) -> Timing:
            cpu = timing.cpu if self.is_single_threaded else None
            queued = timing.queued if is_on_its_own and not self.is_single_threaded else 0
            parts = {name: known(part) for name, part in timing.parts.items()}
            return replace(timing, cpu=cpu, queued=queued, parts=parts)

        lacking = min(self.facts["cycle"], _MOST_COLD_CALLS) - len(self._cold_seconds)
        self._cold_seconds += islice((s for each in timings for s in each.call_seconds), lacking)
        return [self.side.slowest_inputs.take_names(known(each)) for each in timings]

    def outputs(self, inputs: Mapping[str, Any]) -> NamedLeaves:
        arrays = {name: {"array": array} for name, array in inputs.items()}
        packed = protocol.pack(arrays, self.worker.process.scratch)
        return protocol.unpack(self.worker.ask(Outputs.of_one_call, packed))

    def leaves(self, request: Callable[[Outputs], NamedLeaves]) -> NamedLeaves:
        return protocol.unpack(self.worker.ask(request))

    def take_glimpse(self) -> None:
        """Keep a little of the outputs, by which forks are held to plain launches."""
        if self._loader.has_a_route and self.side.case.engine.traits.gives_outputs:
            packed = self.worker.ask(Outputs.glimpse, self.facts["inputs"])
            self.side.latest.glimpse = protocol.unpack(packed)

    def read_costs(self, timings: Sequence[Timing]) -> None:
        """Read memory and CPU time. Call this right after the timings, so no later work counts."""
        self._read(self.memory)
        if used := [each.used for each in timings if each.used is not None]:
            self._figures[CPU_TIME.name] = [fmean(used)]
            self._add(self.descendants_cpu)

    def time_stages(self) -> None:
        seconds, files = self.worker.ask(Server.stages)
        self._figures |= {STAGE_PREFIX + name: [value] for name, value in seconds.items()}
        self.side.add_artifacts({Path(name).name: Path(name).read_bytes() for name in files})

    def read_worker(self) -> None:
        """Ask for the figures of the engine, the workload and the worker's probes."""
        self._figures |= self.worker.ask(Server.figures)
        self._add(self._growth)
        for seconds in self._figures.get(LOAD_TIME.name, ()):
            self._figures[LOAD_TIME.name] = [seconds + self.started.seconds_imported]

    def finish(self) -> dict[str, list[float]]:
        """Record what the launch has shown of its side, and return the figures that it read."""
        self._read(self.gpu)
        self.side.add_findings(self.worker.ask(Server.findings))
        self.side.set_details(items_per_call=self.facts["items"])
        self.side.add_launch_detail("forked", self._loader.has_forked)
        self.side.latest.cold_seconds = self._cold_seconds
        self.describe()
        self.worker.ask(Server.leave)
        return self._figures

    def _read(self, probe: Memory | Gpu) -> None:
        figures = probe.figures(self._one_more_call)
        self._figures |= {name: [float(value)] for name, value in figures.items()}

    def _add(self, probe: DescendantsCpu | OutsideGrowth) -> None:
        """Add what happened outside the worker to the worker's own figures."""
        for name, value in probe.figures(self._one_more_call).items():
            if name in self._figures:
                self._figures[name] = [each + value for each in self._figures[name]]

    def _one_more_call(self) -> list[Timing]:
        return self.take(SingleCalls.take, Turn(calls=1))

    def _descendants(self) -> list[psutil.Process]:
        """Search for them only if there have been any, as that is slow beside a quick call."""
        return self.worker.process.descendants() if self.memory.saw_descendants else []

    def pids(self) -> set[int]:
        return {self.worker.process.pid, *(each.pid for each in self.worker.process.descendants())}

    def describe(self) -> None:
        """Record what was loaded. Raise SetupError if that was not the side's own code."""
        if self.side.is_described:
            return
        description = self.worker.ask(Server.describe)
        if foreign := description.details.get("foreign_files"):
            raise SetupError(
                f"it imported {foreign[0]}, which is the working tree's code and not its own. "
                "Add the package's parent folder to defaults.pythonpath, and use no absolute path."
            )
        self.side.add_description(description)

    def start_closing(self) -> None:
        """End the worker without awaiting its exit, so two large ones can exit together."""
        if self._is_open and self.worker.alive:
            self._is_open = False
            with contextlib.suppress(CaseError):  # The figures are in already.
                self.worker.ask(Server.leave)
            with contextlib.suppress(CaseError):
                self.worker.ask(Server.close)
            self.worker.process.kill()

    def close(self) -> None:
        try:
            self.start_closing()
        finally:
            self.abandon()

    def abandon(self) -> None:
        self._loading.close()
        if self._worker:
            self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abandon()


@contextmanager
def loaded(loader: Loader) -> Iterator[Launch]:
    """Give a launch that is not to be timed, in a plain process, while the machine is shared."""
    with loader.side.subject.lock.shared(), Launch(loader) as launch:
        load_together([launch])
        yield launch


def load_together(launches: Iterable[Launch]) -> None:
    loading = list(launches)
    while loading := [launch for launch in loading if launch.load_step()]:
        pass


def on_each(launches: Sequence[Launch], action: Callable[[Launch], T]) -> list[T]:
    """Wake the launches in random order, which favours no side. The results keep their order."""
    results = {}
    for launch in shuffled(launches):
        with launch.awake():
            results[launch] = action(launch)
    return [results[launch] for launch in launches]


def shuffled(items: Sequence[T]) -> list[T]:
    return random.SystemRandom().sample(items, len(items))
