"""The driver for `load.within`. It times single calls, and then searches for the capacity."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean, median

from perfsuite.matrix.case import Case
from perfsuite.measuring.drivers.batched import seconds_of_calls
from perfsuite.measuring.drivers.driver import Driving, Sampled
from perfsuite.measuring.drivers.each_call import EachCall
from perfsuite.measuring.drivers.overlaps import check_overlaps
from perfsuite.measuring.drivers.rate_search import RateSearch
from perfsuite.measuring.drivers.retakes import Retakes
from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.measuring.drivers.turns import whole_turn
from perfsuite.measuring.launching.launch import Launch, shuffled
from perfsuite.measuring.observations import Observations
from perfsuite.verdict.pairs import Round
from perfsuite.worker.drivers.load import CAPACITY
from perfsuite.worker.messages import Timing


class CapacitySearch(EachCall):
    """Gives both sides the same arrivals, each at its own rate, in turns.

    The sides meet other rates, so no other figure of theirs could be compared. Those all come
    from the single calls, and are read before the search.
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
        alone = dict(zip(launches, zip(*sampled.rounds, strict=True), strict=True))
        searches = [RateSearch(launch, self.case, alone[launch]) for launch in launches]
        seed = hash((self.case.workload.options.get("seed", 0), launches[-1].side.launches))
        earlier = [self._found[launch.side] for launch in launches]
        if all(earlier):
            starts = list(map(median, earlier))
        else:
            starts = [1 / fmean(seconds_of_calls(alone[launch])) for launch in launches]
            starts = self._in_turns(searches, starts, seed, is_rough=True)
        for found, rate in zip(earlier, self._in_turns(searches, starts, seed), strict=True):
            found.append(rate)
        if searches[-1].plan.callers > 1:
            check_overlaps(launches, searches[-1].plan)
        return sampled

    def figures(self, launch: Launch, timings: Sequence[Timing]) -> dict[str, list[float]]:
        return super().figures(launch, timings) | {CAPACITY.name: self._found[launch.side][-1:]}

    def _in_turns(
        self,
        searches: Sequence[RateSearch],
        starts: Sequence[float],
        seed: int,
        *,
        is_rough: bool = False,
    ) -> list[float]:
        """Run the searches to their ends, a turn of each at a time, and give what they found."""
        pairs = list(zip(searches, starts, strict=True))
        calls = min(search.calls_for(start, is_rough=is_rough) for search, start in pairs)
        going: list[Iterator[bool]] = [
            search.turns(start, calls, seed, is_rough=is_rough) for search, start in pairs
        ]
        while going := [each for each in shuffled(going) if next(each, False)]:
            pass
        return [search.capacity for search in searches]
