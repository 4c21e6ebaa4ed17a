"""The driver for a case under load, in which each side's turns add up to one unbroken run."""

import math
from collections.abc import Sequence
from statistics import fmean

from perfsuite.matrix.case import Case
from perfsuite.matrix.tables import MOST_CALLERS, Load
from perfsuite.measuring.drivers.batched import seconds_of_calls
from perfsuite.measuring.drivers.driver import Driving
from perfsuite.measuring.drivers.each_call import EachCall
from perfsuite.measuring.drivers.overlaps import check_overlaps
from perfsuite.measuring.drivers.retakes import Retakes
from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.measuring.drivers.unbroken_run import UnbrokenRun
from perfsuite.measuring.launching.launch import Launch, on_each
from perfsuite.measuring.observations import Observations
from perfsuite.verdict.pairs import Round
from perfsuite.worker.drivers.each_call import MEAN_LATENCY
from perfsuite.worker.messages import LoadPlan, Timing

_SHORTEST_TURN = 0.25  # seconds
_CALLS_IN_A_ROW = 8  # of each caller in a turn
_FEWEST_ARRIVALS, _MOST_CALLS = 40, 4000  # in a turn
# A turn may grow to so many times its calls, as it waits for a moment with none in flight. Where
# more calls than that are usually in flight, no such moment is likely to come.
_LONGEST_TURN = 4
_PATIENCE = 10.0  # seconds that a call may take, beside the length of the longest turn


class UnderLoad(EachCall):
    """Gives both sides the same arrivals, and fails a side that does not hold the load."""

    precedence = 30

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._known_to_hold: set[Observations] = set()

    @classmethod
    def suits(cls, launches: Sequence[Launch]) -> bool:
        return launches[-1].side.case.is_timed_under_load

    def sampler(self, launches: Sequence[Launch], first: list[Round], retakes: Retakes) -> Sampler:
        assert self.case.settings.load is not None
        seed = seed_of_arrivals(self.case, launches)
        self._plan = plan_turns(self.case.settings.load, max(each.wall for each in first[-1]), seed)
        self._runs = [UnbrokenRun(each, self._plan) for each in launches]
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


def seed_of_arrivals(case: Case, launches: Sequence[Launch]) -> int:
    """Give both sides the same arrivals, and each launch others."""
    return hash((case.workload.options.get("seed", 0), launches[-1].side.launches))


def plan_turns(load: Load, call: float, seed: int) -> LoadPlan:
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
