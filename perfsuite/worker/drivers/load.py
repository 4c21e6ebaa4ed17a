"""Calls that overlap: so many at a time, or arriving at a rate."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from perfsuite.sdk.metric import Metric
from perfsuite.worker import clock
from perfsuite.worker.drivers.arrivals import AtARate, Inputs, Sent, at_a_time, evenly, random_gaps
from perfsuite.worker.drivers.batched import Calls
from perfsuite.worker.drivers.callers import Arrival, Flight, GaveUpError, Tasks, Threads
from perfsuite.worker.messages import LoadPlan, Message
from perfsuite.worker.outputs import write_outputs
from perfsuite.worker.protocol import Activity, doing

if TYPE_CHECKING:
    from perfsuite.worker.server import Server

T = TypeVar("T")

# Near its limit, a queue magnifies every small change in the machine's speed.
CAPACITY = Metric("capacity", "1/s", better="higher", threshold=0.05, only_with="within")

_FIRST_THREADS = 8
_UNDER_LOAD = Activity("a turn under load", uses_own_inputs=True)


@dataclass(frozen=True)
class Stretch(Message):
    """The counted calls of one turn, in the order in which they arrived."""

    seconds: Sequence[float]
    inputs: Sequence[str]
    streams: Sequence[tuple[float, int] | None]  # the seconds to its first token, and its tokens
    period: float
    used: float  # CPU seconds for each call
    made: int  # with the stand-ins
    backlog: int  # the calls in flight where the turn was cut
    busy_seconds: float  # in which any call was in flight, at a rate
    reading_share: float  # of the turn's time, in which inputs were being read
    failure: str | None  # of one of its calls, if the plan bears them


@dataclass(frozen=True)
class GaveUp(Message):
    served: float  # calls a second


class _Nothing:
    def __call__(self) -> None:
        pass

    async def as_task(self) -> None:
        pass


class OverlappingCalls(Calls):
    """The worker's half of the load driver. `start` comes first, and nothing after a `GaveUp`."""

    metrics = (CAPACITY,)

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self._inputs = Inputs(self.job)

    def start(self, plan: LoadPlan) -> None:
        most = plan.callers
        fewest = min(most, _FIRST_THREADS) if plan.rate else most
        is_async = self.job.event_loop()
        self._callers = Tasks(self.job, most) if is_async else Threads(self.job, fewest, most)
        self.start_over(plan)

    def start_over(self, plan: LoadPlan) -> None:
        """Begin another run from an empty queue, with the same callers."""
        self._plan = plan
        self._at_a_rate = AtARate(plan.rate, random_gaps(plan.seed)) if plan.rate else None

    @doing(_UNDER_LOAD)
    def turn(self, calls: int, enough: int | None = None) -> Stretch | GaveUp:
        """Go on with the run for `calls` calls, or for more if a backlog is to be seen through.

        `enough` replaces the plan's for this turn.
        """
        with self.job.around_calls(calls):
            stretch = self._turn(calls, enough or self._plan.enough)
        if isinstance(stretch, Stretch) and stretch.made > calls:
            with self.job.around_calls(stretch.made - calls):
                pass  # The probes are told of the calls that could not be known beforehand.
        return stretch

    @doing(_UNDER_LOAD)
    def at_an_even_pace(self, calls: int) -> list[float] | GaveUp:
        """Time calls at the plan's rate, outside the run."""
        assert self._plan.rate
        self._inputs.fill(calls)
        flight, arrivals = self._flight(), (self._inputs.take() for _ in range(calls))
        sent = self._fly(flight, partial(evenly, flight, arrivals, self._plan.rate))
        return sent if isinstance(sent, GaveUp) else [each.seconds for each in sent]

    @doing(_UNDER_LOAD)
    def volley(self, path: str, inputs: int, calls: int, callers: int) -> None:
        """Go round the first `inputs` with so many calls at once, and write down the outputs.

        They are named by their inputs' numbers.
        """
        writing = threading.Lock()

        def keep(arrival: Arrival, result: object) -> None:
            with writing:
                write_outputs(stream, arrival.name, self.job.outputs_of(result))

        with Path(path).open("wb") as stream:
            flight = Flight(self._callers, callers, keep)

            def send() -> None:
                for index in islice(cycle(range(inputs)), calls):
                    flight.send(Arrival(self.job.checked_call(index), str(index)))
                flight.await_ends(calls)

            self._callers.run(send)

    def empty_calls(self, calls: int, rate: float) -> tuple[float, float]:
        """Give the median time of calls that do nothing, and the time between their ends."""
        flight = Flight(self._callers, calls, lambda *_: None)
        arrivals = (Arrival(_Nothing()) for _ in range(calls))
        start, sent = perf_counter(), self._callers.run(partial(evenly, flight, arrivals, rate))
        return _median(sent), (flight.ends[-1] - start) / calls

    def _turn(self, calls: int, enough: int) -> Stretch | GaveUp:
        plan, inputs, at_a_rate = self._plan, self._inputs, self._at_a_rate
        held: list[object] = []

        def keep(arrival: Arrival, result: object) -> None:
            inputs.keep_as_spare(arrival)
            # Only one of the last results is kept, as more would add to the other calls' memory.
            if len(flight.ends) >= calls - 1 and not arrival.is_stand_in:
                held[:] = [result]

        def send() -> Sent:
            if at_a_rate:
                return at_a_rate.turn(flight, inputs, calls, enough)
            return at_a_time(flight, inputs, calls, plan.callers)

        inputs.fill(calls)
        flight = self._flight(keep)
        start, used, reading = perf_counter(), clock.cpu_seconds(), inputs.seconds
        if isinstance(sent := self._fly(flight, send), GaveUp):
            return sent
        used, reading = clock.cpu_seconds() - used, inputs.seconds - reading
        reading_share = reading / (perf_counter() - start)
        if held:
            self.look(held, flight.sent, _median(sent.counted))
        return Stretch(
            seconds=[each.seconds for each in sent.counted],
            inputs=[each.name for each in sent.counted],
            streams=list(map(_stream, sent.counted)),
            period=sent.period,
            used=max(0, used - reading) / flight.sent,
            made=flight.sent,
            backlog=at_a_rate.backlog if at_a_rate else 0,
            busy_seconds=sent.busy_seconds,
            reading_share=reading_share,
            failure=flight.failure,
        )

    def _flight(self, keep: Callable[[Arrival, Any], None] = lambda *_: None) -> Flight:
        room = self._plan.callers + self._inputs.ahead
        return Flight(self._callers, room, keep, self._plan.patience, self._plan.bears_failures)

    def _fly(self, flight: Flight, send: Callable[[], T]) -> T | GaveUp:
        start = perf_counter()
        try:
            return self._callers.run(send)
        except GaveUpError:
            return GaveUp(len(flight.ends) / (perf_counter() - start))


def _stream(arrival: Arrival) -> tuple[float, int] | None:
    if arrival.first is None or arrival.due is None:
        return None
    return arrival.first - arrival.due, arrival.tokens


def _median(arrivals: Sequence[Arrival]) -> float:
    return sorted(each.seconds for each in arrivals)[len(arrivals) // 2]
