"""The driver for `load.within`. It times single calls, and then searches for the capacity."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from perfsuite.matrix.case import Case
from perfsuite.measuring.drivers.driver import Driving, Sampled
from perfsuite.measuring.drivers.each_call import EachCall
from perfsuite.measuring.drivers.load import seed_of_arrivals
from perfsuite.measuring.drivers.overlaps import check_overlaps
from perfsuite.measuring.drivers.rate_search import RateSearch, calls_in_a_turn
from perfsuite.measuring.drivers.retakes import Retakes
from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.measuring.drivers.turns import whole_turn
from perfsuite.measuring.drivers.typical_arrivals import typical_arrivals
from perfsuite.measuring.launching.launch import Launch, shuffled
from perfsuite.measuring.observations import Observations
from perfsuite.verdict.capacity import next_rates, starts_for
from perfsuite.verdict.pairs import Round
from perfsuite.worker.drivers.load import CAPACITY
from perfsuite.worker.messages import Timing


class CapacitySearch(EachCall):
    """Gives both sides the same arrivals, in short turns, at one rate after another.

    The rates change from launch to launch, so no other figure under load could be compared. Those
    all come from the single calls, and are read before the search.
    """

    precedence = 30

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._found: dict[Observations, list[float]] = defaultdict(list)  # in each launch

    @classmethod
    def suits(cls, launches: Sequence[Launch]) -> bool:
        return CAPACITY.name in launches[-1].side.case.metrics

    def sampler(self, launches: Sequence[Launch], first: list[Round], retakes: Retakes) -> Sampler:
        """Leave the sides on all their cores, as their callers would inherit a single one."""
        timers = [partial(whole_turn, launch, self.request) for launch in launches]
        return Sampler(timers, first, self.chance, drops=retakes.drops)

    def drive(self, launches: Sequence[Launch], how: Driving) -> Sampled:
        sampled = super().drive(launches, how)
        alone = zip(launches, zip(*sampled.rounds, strict=True), strict=True)
        sides = [RateSearch(launch, self.case, timings) for launch, timings in alone]
        seed = seed_of_arrivals(self.case, launches)
        earlier = [self._found[launch.side] for launch in launches]
        known = earlier
        if not all(earlier):
            alone_rates = [[1 / side.call] for side in sides]
            known = [[each] for each in _search(sides, alone_rates, seed, is_rough=True)]
        for found, rate in zip(earlier, _search(sides, known, seed, is_rough=False), strict=True):
            found.append(rate)
        if sides[-1].plan.callers > 1:
            check_overlaps(launches, sides[-1].plan)
        return sampled

    def figures(self, launch: Launch, timings: Sequence[Timing]) -> dict[str, list[float]]:
        return super().figures(launch, timings) | {CAPACITY.name: self._found[launch.side][-1:]}


def _search(
    sides: Sequence[RateSearch], known: Sequence[Sequence[float]], seed: int, *, is_rough: bool
) -> list[float]:
    """Give each side's capacity. All go through a step's arrivals together, a turn at a time."""
    starts = list(zip(sides, starts_for(known), strict=True))
    searches = [side.begin(start, is_rough=is_rough) for side, start in starts]
    calls = min(side.calls_for(start) for side, start in starts)
    arrivals, slowest = typical_arrivals(calls, seed), max(side.call for side in sides)
    while rates := next_rates(searches):
        turn = max(calls_in_a_turn(rate, slowest) for rate in rates)
        offered = zip(sides, rates, strict=True)
        going = [side.step(rate, calls, arrivals, turn) for side, rate in offered]
        while going := [each for each in shuffled(going) if next(each, False)]:
            pass
    return [side.end() for side in sides]
