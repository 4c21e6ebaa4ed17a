"""One side's calls under load, and the checks that they show the load that was asked for."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from perfsuite.base.units import RATE, format_quantity
from perfsuite.errors import CaseError
from perfsuite.measuring.drivers import own_limits
from perfsuite.measuring.launching.launch import Launch
from perfsuite.verdict import queueing
from perfsuite.worker.drivers.each_call import by_part, parts_of_stream
from perfsuite.worker.drivers.load import GaveUp, OverlappingCalls, Stretch
from perfsuite.worker.messages import LoadPlan, Timing

_LONGEST_TEST = 10.0  # seconds of calls at an even pace, in the first run of them
_LONGER_TESTS = 4  # times as many calls, if the first run leaves it open
_SPARE_CAPACITY = 1.1  # Calls that could be served this many times faster need no such test.

_MOST_STRETCHED = 20  # past that, it is slow calls among the quick ones


class _Call(NamedTuple):
    seconds: float
    input: str
    stream: tuple[float, int] | None  # the seconds to its first token, and its tokens


def start_callers(launch: Launch, plan: LoadPlan) -> None:
    with launch.awake():
        # The matrix has checked only HEAD's engine, and not the base's or a reference.
        if not (engine := launch.side.case.engine).is_concurrent:
            raise CaseError(f"engine {engine.name!r} takes one call at a time")
        launch.worker.ask(OverlappingCalls.start, plan)


class UnbrokenRun:
    """One side's turns in one launch, and whether they show the load that was asked for."""

    def __init__(self, launch: Launch, plan: LoadPlan) -> None:
        self._launch, self._plan = launch, plan
        self._unused: deque[_Call] = deque()  # A turn may make more calls than a timing holds.
        self._stretches: list[Stretch] = []
        self.arrivals = 0
        self._had_a_long_queue = False
        start_callers(launch, plan)

    def take(self, calls: int, count: int) -> list[Timing]:
        """Give the next timings of the run. Both sides' have the same arrivals and inputs."""
        timings = []
        with self._launch.awake():
            for _ in range(count):
                if len(self._unused) < calls:
                    self._turn(calls - len(self._unused))
                made = [self._unused.popleft() for _ in range(calls)]
                timings.append(_timing(made, self._stretches[-1]))
        self._launch.worker.process.await_stop()
        return timings

    def _turn(self, wanted: int) -> None:
        with self._launch.around_calls(wanted):
            stretch = self._launch.worker.ask(OverlappingCalls.turn, wanted)
        if isinstance(stretch, GaveUp):
            raise self._cannot_hold(stretch.served)
        if stretch.made > wanted:
            with self._launch.around_calls(stretch.made - wanted):
                pass  # The probes are told of the calls that could not be known beforehand.
        self._stretches.append(stretch)
        self._unused += map(_Call, stretch.seconds, stretch.inputs, stretch.streams)
        self.arrivals += len(stretch.seconds)
        if stretch.backlog > self._plan.calls and not self._had_a_long_queue:
            self._had_a_long_queue = True
            self.require_capacity(self._plan.calls)  # Each further turn would take longer.

    @property
    def may_fall_behind(self) -> bool:
        """Say whether calls were in flight for so much of the time that they may not keep up."""
        busy = sum(each.busy_seconds for each in self._stretches)
        return _SPARE_CAPACITY * busy * (self._plan.rate or 0) > self.arrivals

    def require_capacity(self, calls: int) -> None:
        """Raise CaseError if the queue keeps growing over so many further calls."""
        rate = self._plan.rate or 0

        def run(calls: int) -> Sequence[float]:
            seconds = self._launch.worker.ask(OverlappingCalls.at_an_even_pace, calls)
            if isinstance(seconds, GaveUp):
                raise self._cannot_hold(seconds.served)
            return seconds

        calls = max(queueing.FEWEST_CALLS, min(calls, math.ceil(rate * _LONGEST_TEST)))
        if served := queueing.capacity_below(rate, run, calls, _LONGER_TESTS * calls):
            raise self._cannot_hold(served)

    def _cannot_hold(self, served: float) -> CaseError:
        wanted = self._plan.rate or 0
        own_limits.require_quicker_than(self._launch, 1 / wanted, rate=None)
        return CaseError(
            f"it cannot hold {format_quantity(wanted, RATE)}: its queue keeps growing, as it "
            f"serves {format_quantity(served, RATE)} with up to {self._plan.callers} at a time"
        )

    def require_quick_driver(self) -> None:
        """Raise CaseError if the figures are more perfsuite's than the case's."""
        own_limits.require_quick_reading(self._stretches)
        measured = median(median(each.seconds) for each in self._stretches)
        if not self._plan.rate:
            # A busy machine stretches the time between ends, but hardly a typical call.
            period = median(each.period for each in self._stretches)
            measured = max(min(period, measured), period / _MOST_STRETCHED)
        own_limits.require_quicker_than(self._launch, measured, self._plan.rate)


def _timing(calls: Sequence[_Call], latest: Stretch) -> Timing:
    """Make one timing of the calls, whose `wall` is that of the median one."""
    streams = [
        Timing(seconds, parts=parts_of_stream(Timing(seconds), Timing(stream[0]), stream[1]))
        for seconds, _, stream in calls
        if stream
    ]
    parts = {name: _median([e.wall for e in part]) for name, part in by_part(streams).items()}
    return replace(
        _median([each.seconds for each in calls]),
        used=latest.used,
        parts=parts,
        inputs=[each.input for each in calls if each.input],
        period=latest.period,
        spent=latest.period,
    )


def _median(seconds: Sequence[float]) -> Timing:
    return Timing(sorted(seconds)[len(seconds) // 2], call_seconds=seconds)
