"""One side's search for its capacity in one launch, and the reasons why it may find none."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from perfsuite.base.units import RATE, SECONDS, format_quantity, rough_duration
from perfsuite.errors import CaseError
from perfsuite.matrix.case import Case
from perfsuite.matrix.tables import MOST_CALLERS, Load
from perfsuite.measuring.drivers import own_limits
from perfsuite.measuring.drivers.batched import seconds_of_calls
from perfsuite.measuring.drivers.load import plan_turns
from perfsuite.measuring.drivers.typical_arrivals import Arrivals
from perfsuite.measuring.drivers.unbroken_run import start_callers
from perfsuite.measuring.launching.launch import Launch
from perfsuite.results.names import LOAD_CURVE
from perfsuite.verdict import capacity
from perfsuite.verdict.capacity import Search, Step, metric_and_statistic
from perfsuite.worker.drivers.each_call import by_part, parts_of_stream
from perfsuite.worker.drivers.load import OverlappingCalls, Stretch
from perfsuite.worker.messages import LoadPlan, Timing

# A step has at least so many calls. A tail needs more, and gets twice those if there is time.
_FEWEST_CALLS, _MOST_CALLS = 64, 20_000
_STEP_TIME = 3  # times `min_time`
_CALLS_IN_A_ROW = 20  # so that a step is long beside one call
_ROUGH_SHARE = 1 / 5  # of a step's calls, in the search for where to start
# These are shares of `compare_time`: what a step may take if it must, and what it takes gladly.
_LONGEST_STEP, _AFFORDABLE_STEP = 1 / 4, 1 / 25
_LEAST_BUSY = 1 / 16  # of the time. Below that, calls hardly ever meet.
_MOST_BACKLOG = 1 / 3  # of a step's calls
# A real call costs the driver more than an empty one, as its thread has to be woken again.
_COST_OF_A_REAL_CALL = 3
# A turn is short beside the machine's spells, and long beside a call.
_TURN_SECONDS, _TURN_CALLS, _TURN_CALLS_IN_A_ROW = 0.08, 40, 8
_FAILED = "at too high a rate, a call failed: "


def calls_in_a_turn(rate: float, call: float) -> int:
    return math.ceil(max(_TURN_CALLS, rate * _TURN_SECONDS, _TURN_CALLS_IN_A_ROW * rate * call))


class RateSearch:
    """Offers one rate after another, each in a step that starts from an empty queue.

    A search is a `begin`, any number of `step`s, and an `end`.
    """

    def __init__(self, launch: Launch, job: Case, alone: Sequence[Timing]) -> None:
        """Start the side's callers. `alone` are its timings of one call at a time."""
        assert job.settings.load is not None
        self._launch, self._settings, self._load = launch, job.settings, job.settings.load
        self._limits, self.call = self._load.within, fmean(seconds_of_calls(alone))
        self._fewest = max(_FEWEST_CALLS, *(_fewest_calls(job, name) for name in self._limits))
        self._curve: list[dict[str, float]] = []
        self._failure: str | None = None
        self.plan = self._plan_at(1 / self.call, 0)
        start_callers(launch, self.plan)
        with launch.awake():
            self._require_limits_that_one_call_meets(alone)
            own = _COST_OF_A_REAL_CALL * min(own_limits.seconds_of_empty_calls(launch, None))
        self._highest = own_limits.DRIVERS_SHARE * min(1 / own, MOST_CALLERS / self.call)
        self._lowest_in_time = self._fewest / (_LONGEST_STEP * job.settings.compare_time)
        self._lowest = min(self._highest, max(self._lowest_in_time, _LEAST_BUSY / self.call))

    def begin(self, start: float, *, is_rough: bool) -> Search:
        """Begin a search. A rough one has short steps, and finds only where to start."""
        width, self._is_rough = capacity.ROUGH if is_rough else capacity.NEAR, is_rough
        self._search = Search(start, width=width, lowest=self._lowest, highest=self._highest)
        return self._search

    def calls_for(self, rate: float) -> int:
        """Count the calls of each step, for a search that will be near this rate."""
        settings = self._settings
        seconds = max(_STEP_TIME * settings.min_time, _CALLS_IN_A_ROW * self.call)
        affordable = rate * _AFFORDABLE_STEP * settings.compare_time
        calls = min(max(2 * self._fewest, rate * seconds), affordable, _MOST_CALLS)
        if self._is_rough:
            return math.ceil(max(_FEWEST_CALLS, _ROUGH_SHARE * calls))
        return math.ceil(max(self._fewest, calls))

    def step(self, rate: float, calls: int, arrivals: Arrivals, turn: int) -> Iterator[bool]:
        """Offer one rate, and yield after every `turn` calls."""
        launch, stretches, broke = self._launch, [], False
        if self._is_rough:  # It may have gone far from the rate for which its calls were counted.
            calls = max(calls, math.ceil(_ROUGH_SHARE * _CALLS_IN_A_ROW * rate * self.call))
        self.plan = self._plan_at(rate * arrivals.mean_gap, arrivals.seed)
        times: dict[str, list[float]] = defaultdict(list)
        with launch.awake():
            launch.worker.ask(OverlappingCalls.start_over, self.plan)
        for end in (*range(turn, calls, turn), calls):
            if (wanted := end - len(times["latency"])) > 0 and not broke:
                stretches.append(stretch := self._turn(wanted))
                for seconds, stream in zip(stretch.seconds, stretch.streams, strict=True):
                    for name, each in _times_of(seconds, stream).items():
                        times[name].append(each)
                broke = bool(stretch.failure) or stretch.backlog > _MOST_BACKLOG * calls
                broke = broke or capacity.is_hopeless(times, self._limits, calls)
            yield True
        self._search.add(step := Step.of(rate, times, self._limits, broke=broke))
        self._curve.append({"rate": rate, **step.figures})
        with launch.awake():
            if step.holds:
                self._require_an_idle_client(rate, stretches)
            else:
                own_limits.require_quick_reading(stretches)

    def end(self) -> float:
        """Give the capacity, or raise CaseError with why there is none."""
        search, side = self._search, self._launch.side
        with self._launch.awake():
            if not search.has_missed:
                raise own_limits.driver_is_the_limit(
                    f"the limits still hold at {format_quantity(self._highest, RATE)}, the most "
                    "that it can offer truly. Give a call more work, or cap `concurrency`."
                )
            # A few calls' tail may be one stall, so a rough search proves nothing.
            if not (search.has_held or self._is_rough):
                raise CaseError(self._why_none_holds(search.steps[0]))
        side.add_launch_detail(LOAD_CURVE, self._curve)
        if self._failure and not self._has_noted_a_failure:
            side.note(f"{_FAILED}{self._failure}")
        return search.capacity

    @property
    def _has_noted_a_failure(self) -> bool:
        return any(note.startswith(_FAILED) for note in self._launch.side.notes)

    def _turn(self, calls: int) -> Stretch:
        """End it on time, even within a burst, so that the other side meets that burst next."""
        with self._launch.awake():
            stretch = self._launch.worker.ask(OverlappingCalls.turn, calls, calls)
        self._launch.worker.process.await_stop()
        assert isinstance(stretch, Stretch)
        self._failure = stretch.failure or self._failure
        return stretch

    def _plan_at(self, rate: float, seed: int) -> LoadPlan:
        plan = plan_turns(Load(rate=rate, concurrency=self._load.concurrency), self.call, seed)
        return replace(plan, patience=math.inf, bears_failures=True)

    def _require_limits_that_one_call_meets(self, alone: Sequence[Timing]) -> None:
        """Only a median is held to them here, as a few calls' tail may be one stall."""
        times = {name: seconds_of_calls(each) for name, each in by_part(alone).items()}
        times["latency"] = seconds_of_calls(alone)
        for figure, limit in self._limits.items():
            if (name := metric_and_statistic(figure)[0]) not in times:
                raise CaseError(f"`within` has a limit on {name}, but its calls give no tokens")
            if (typical := sorted(times[name])[len(times[name]) // 2]) > limit:
                raise CaseError(
                    f"no rate meets {figure} = {format_quantity(limit, SECONDS)}: with one call at "
                    f"a time, {name} is already {format_quantity(typical, SECONDS)}"
                )

    def _require_an_idle_client(self, rate: float, stretches: Sequence[Stretch]) -> None:
        share = rate * fmean(each.used for each in stretches)
        if self._launch.side.case.engine.traits.is_a_client and share > own_limits.DRIVERS_SHARE:
            raise own_limits.driver_is_the_limit(
                f"at {format_quantity(rate, RATE)}, sending the requests and reading the answers "
                f"takes {share:.0%} of its one core. Give a request more work."
            )

    def _why_none_holds(self, lowest: Step) -> str:
        over = [
            f"{name} is {format_quantity(figure, SECONDS)}, over "
            + format_quantity(self._limits[name], SECONDS)
            for name, figure in lowest.figures.items()
            if figure > self._limits[name]
        ]
        why = f"a call failed: {self._failure}" if self._failure else "its queue keeps growing"
        text = f"no rate meets the limits, down to {format_quantity(lowest.rate, RATE)}, where "
        text += " and ".join(over) or why
        if lowest.rate > self._lowest_in_time:
            return text
        return (
            f"{text}. At a lower rate, the {self._fewest} calls that the limits need would take "
            f"over {rough_duration(self._fewest / lowest.rate)}. Raise `compare_time`, or limit a "
            "lower percentile."
        )


def _fewest_calls(job: Case, figure: str) -> int:
    """A percentile of any time needs as many calls as that percentile of the latency."""
    tail = job.metrics.get(f"latency_{metric_and_statistic(figure)[1]}")
    return tail.fewest_calls if tail else 0


def _times_of(seconds: float, stream: tuple[float, int] | None) -> Mapping[str, float]:
    parts = parts_of_stream(Timing(seconds), Timing(stream[0]), stream[1]) if stream else {}
    return {"latency": seconds} | {name: each.wall for name, each in parts.items()}
