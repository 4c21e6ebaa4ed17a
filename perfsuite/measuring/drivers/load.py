"""The driver for a case under load, in which each side's turns add up to one unbroken run."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

from perfsuite.base.units import RATE, SECONDS, format_quantity
from perfsuite.errors import CaseError
from perfsuite.matrix.case import Case
from perfsuite.matrix.tables import MOST_CALLERS, Load
from perfsuite.measuring.drivers.batched import seconds_of_calls
from perfsuite.measuring.drivers.driver import Driving
from perfsuite.measuring.drivers.each_call import EachCall
from perfsuite.measuring.drivers.overlaps import check_overlaps
from perfsuite.measuring.drivers.retakes import Retakes
from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.measuring.launching.launch import Launch, on_each
from perfsuite.measuring.observations import Observations
from perfsuite.verdict import queueing
from perfsuite.verdict.pairs import Round
from perfsuite.worker.drivers.each_call import by_part, parts_of_stream
from perfsuite.worker.drivers.load import MEAN_LATENCY, GaveUp, OverlappingCalls, Stretch
from perfsuite.worker.messages import LoadPlan, Timing

_SHORTEST_TURN = 0.25  # seconds
_CALLS_IN_A_ROW = 8  # of each caller in a turn
_FEWEST_ARRIVALS, _MOST_CALLS = 40, 4000  # in a turn
# A turn may grow to so many times its calls, as it waits for a moment with none in flight. Where
# more calls than that are usually in flight, no such moment is likely to come.
_LONGEST_TURN = 4
_PATIENCE = 10.0  # seconds that a call may take, beside the length of the longest turn
_LONGEST_TEST = 10.0  # seconds of calls at an even pace, in the first run of them
_SPARE_CAPACITY = 1.1  # Calls that could be served this many times faster need no such test.

_DRIVERS_SHARE = 0.5  # of a call's time, past which the figures are more the driver's
_MOST_READING = 0.9  # of a turn's time, past which samples cannot be read as fast as they are due
_MOST_STRETCHED = 20  # past that, it is slow calls among the quick ones
_EMPTY_CALLS, _EMPTY_RATE, _EMPTY_TRIES = 100, 1000.0, 5


class UnderLoad(EachCall):
    """Gives both sides the same arrivals, and fails a side that does not hold the load."""

    precedence = 30

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._known_to_hold: set[Observations] = set()

    @classmethod
    def suits(cls, launches: Sequence[Launch]) -> bool:
        return launches[-1].side.case.settings.load is not None

    def sampler(self, launches: Sequence[Launch], first: list[Round], retakes: Retakes) -> Sampler:
        assert self.case.settings.load is not None
        seed = hash((self.case.workload.options.get("seed", 0), launches[-1].side.launches))
        self._plan = _plan(self.case.settings.load, max(each.wall for each in first[-1]), seed)
        self._runs: list[UnbrokenRun] = []
        self._runs += [UnbrokenRun(each, self._plan, self._runs) for each in launches]
        timers = [each.take for each in self._runs]
        return Sampler(timers, first, self.chance, drops=retakes.drops, calls=self._plan.calls)

    def before_timing(self, launches: Sequence[Launch], how: Driving) -> None:
        """Keep the outputs now, as the sides may not make the same number of calls."""
        if self.case.cycles_sizes and self.case.warms_up:
            on_each(launches, Launch.call_each_size)
        how.keep_outputs()

    def after_timing(self, launches: Sequence[Launch], how: Driving) -> None:
        for launch, run in zip(launches, self._runs, strict=True):
            with launch.awake():
                run.require_quick_driver()
                if run.may_fall_behind and launch.side not in self._known_to_hold:
                    run.require_capacity(run.arrivals)
                    self._known_to_hold.add(launch.side)
        if self._plan.callers > 1:
            check_overlaps(launches, self._plan)

    def figures(self, launch: Launch, timings: Sequence[Timing]) -> dict[str, list[float]]:
        """Count throughput from the calls' periods, as overlapping calls' times do not give it."""
        found = super().figures(launch, timings)
        found.pop("gflops", None)
        if self._plan.rate:
            found[MEAN_LATENCY.name] = [fmean(seconds_of_calls(timings))]
        period = fmean(each.period or each.wall for each in timings)
        return found | {"throughput": [launch.facts["items"] / period]}


def _plan(load: Load, call: float, seed: int) -> LoadPlan:
    """Plan a launch's turns, given the seconds that one `call` takes alone."""
    if not load.rate:
        callers = load.concurrency or 1
        calls = min(_MOST_CALLS, math.ceil(max(_CALLS_IN_A_ROW * callers, _SHORTEST_TURN / call)))
        return LoadPlan(None, callers, calls, calls, math.inf, seed)
    busy = load.rate * call
    wanted = max(_FEWEST_ARRIVALS, load.rate * _SHORTEST_TURN, _CALLS_IN_A_ROW * busy)
    calls = min(_MOST_CALLS, math.ceil(wanted))
    enough = calls if busy > _LONGEST_TURN else _LONGEST_TURN * calls
    patience = _PATIENCE + _LONGEST_TURN * wanted / load.rate
    return LoadPlan(load.rate, load.concurrency or MOST_CALLERS, calls, enough, patience, seed)


class UnbrokenRun:
    """One side's turns in one launch, and whether they show the load that was asked for."""

    def __init__(self, launch: Launch, plan: LoadPlan, runs: Sequence["UnbrokenRun"]) -> None:
        self._launch, self._plan, self._runs = launch, plan, runs
        self._stretches: list[Stretch] = []
        self.arrivals = 0
        self._had_a_long_queue = False
        with launch.awake():
            # The matrix has checked only HEAD's engine, and not the base's or a reference.
            if not (engine := launch.side.case.engine).is_concurrent:
                raise CaseError(f"engine {engine.name!r} takes one call at a time")
            launch.worker.ask(OverlappingCalls.start, plan)

    def take(self, calls: int, count: int) -> list[Timing]:
        """Take `count` turns. The worker is suspended only when it has no call in flight."""
        with self._launch.awake():
            timings = [self._turn(calls) for _ in range(count)]
        self._launch.worker.process.await_stop()
        return timings

    def _turn(self, calls: int) -> Timing:
        # A side that is behind catches up, so that a pair of turns has much the same arrivals.
        wanted = max(calls, max(each.arrivals for each in self._runs) - self.arrivals)
        with self._launch.around_calls(wanted):
            stretch = self._launch.worker.ask(OverlappingCalls.turn, wanted)
        if isinstance(stretch, GaveUp):
            raise self._cannot_hold(stretch.served)
        if stretch.made > wanted:
            with self._launch.around_calls(stretch.made - wanted):
                pass  # The probes are told of the calls that could not be known beforehand.
        self._stretches.append(stretch)
        self.arrivals += len(stretch.seconds)
        if stretch.backlog > self._plan.calls and not self._had_a_long_queue:
            self._had_a_long_queue = True
            self.require_capacity(self._plan.calls)  # Each further turn would take longer.
        return _timing(stretch, calls)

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
        if served := queueing.capacity_below(rate, run, calls, _LONGEST_TURN * calls):
            raise self._cannot_hold(served)

    def _cannot_hold(self, served: float) -> CaseError:
        wanted = self._plan.rate or 0
        self._require_quicker_than(1 / wanted, rate=None)
        return CaseError(
            f"it cannot hold {format_quantity(wanted, RATE)}: its queue keeps growing, as it "
            f"serves {format_quantity(served, RATE)} with up to {self._plan.callers} at a time"
        )

    def require_quick_driver(self) -> None:
        """Raise CaseError if the figures are more perfsuite's than the case's."""
        if median(each.reading_share for each in self._stretches) > _MOST_READING:
            raise CaseError(
                "perfsuite's own driver is the limit: reading the samples takes all of its time. "
                "Make them smaller, lower the load, or leave out `load`."
            )
        measured = median(median(each.seconds) for each in self._stretches)
        if not self._plan.rate:
            # A busy machine stretches the time between ends, but hardly a typical call.
            period = median(each.period for each in self._stretches)
            measured = max(min(period, measured), period / _MOST_STRETCHED)
        self._require_quicker_than(measured, self._plan.rate)

    def _require_quicker_than(self, measured: float, rate: float | None) -> None:
        """Raise if empty calls are too slow beside real ones. Retry, in case of a busy spell."""
        pace, own = max(_EMPTY_RATE, rate) if rate else math.inf, math.inf
        for _ in range(_EMPTY_TRIES):
            call, period = self._launch.worker.ask(OverlappingCalls.empty_calls, _EMPTY_CALLS, pace)
            if (own := min(own, call if rate else period)) < _DRIVERS_SHARE * measured:
                return
        raise CaseError(
            "perfsuite's own driver is the limit: calls that do nothing take "
            f"{format_quantity(own, SECONDS)}, and these {format_quantity(measured, SECONDS)}. "
            "Give a call more work, lower the rate, or leave out `load`."
        )


def _timing(stretch: Stretch, planned_calls: int) -> Timing:
    """Make one timing of a turn, whose `wall` is that of its median call."""
    streams = [
        Timing(whole, parts=parts_of_stream(Timing(whole), Timing(stream[0]), stream[1]))
        for whole, stream in zip(stretch.seconds, stretch.streams, strict=True)
        if stream
    ]
    parts = {name: _median([e.wall for e in part]) for name, part in by_part(streams).items()}
    return replace(
        _median(stretch.seconds),
        used=stretch.used,
        parts=parts,
        inputs=list(filter(None, stretch.inputs)),
        period=stretch.period,
        spent=stretch.period * len(stretch.seconds) / planned_calls,
    )


def _median(seconds: Sequence[float]) -> Timing:
    return Timing(sorted(seconds)[len(seconds) // 2], call_seconds=seconds)
