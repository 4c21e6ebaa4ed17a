"""How long one case's launches should be, and how much more it needs."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, median

from perfsuite.base.units import more_is_better
from perfsuite.matrix.case import Case
from perfsuite.measuring.launch_group import Sampled, Wanted
from perfsuite.results.comparison import Change
from perfsuite.results.names import GROWTH, STREAM_PARTS
from perfsuite.verdict import coverage
from perfsuite.verdict.coverage import LongLaunch
from perfsuite.verdict.intervals import FEWEST_LAUNCHES
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.pairs import LaunchRatio, of_part
from perfsuite.verdict.planning import Costs, Plan, Seen, plan
from perfsuite.verdict.stopping import AtLeast, UntilPrecise

_SHORTEST_LAUNCH = 0.15  # seconds of samples, of both sides
_LAUNCHES_IN_ITS_TIME = 30  # the fewest that `compare_time` must have room for
_FIRST_PRECISION = 1 / 2  # of the threshold
_TIMED = ("latency", "throughput", *STREAM_PARTS)
_PATIENCE = 2  # times the planned samples, for a launch that is noisier than the others


@dataclass(frozen=True)
class Company:
    """The open cases, with which one shares the cost of each trial's fork servers."""

    cases: int = 1
    has_suspects: bool = False


@dataclass(frozen=True)
class _Launch:
    trial: int
    ratio: LaunchRatio
    pairs: int
    pair_seconds: float
    overhead: float
    is_long: bool


class Pacing:
    def __init__(self, case: Case, budget: ErrorBudget) -> None:
        self._case, self._settings, self.budget = case, case.settings, budget
        self._limit = math.log1p(case.settings.threshold)
        self._fewest_pairs = math.ceil(case.settings.min_samples / 2)
        self._launches: list[_Launch] = []
        self._call: float | None = None  # seconds
        # Only these metrics can show what a long launch is for.
        self._lacks_long = case.judges("throughput", "peak_rss", GROWTH)
        self._servers = 0.0  # seconds
        self._by_wall_alone = False
        self.company = Company()
        self.calls = 0
        self.floors = {k: each.floor for k, each in case.metrics.items() if k in STREAM_PARTS}

    def add(self, sampled: Sampled, ratio: LaunchRatio | None, trial: int) -> None:
        """Of both sides, or without `ratio` of HEAD alone, whose launches are all long."""
        rounds, calls = sampled.rounds, sampled.calls
        is_long = not ratio or LongLaunch(self._settings.min_time).is_met_by(rounds, calls)
        self._lacks_long &= not is_long
        self.calls += calls * len(rounds)
        self._servers = sampled.servers
        if rounds:
            self._call = median(each[0].seconds for each in rounds)
        if ratio:
            self._by_wall_alone = not any(turn.cpu for each in rounds for turn in each)
            pair = sampled.seconds / len(rounds)
            self._launches.append(
                _Launch(trial, ratio, len(rounds), pair, sampled.overhead, is_long)
            )

    def shortfall(self, launches: int, seconds: float) -> str | None:
        """What it still lacks to pass."""
        if self._lacks_long:
            return "a launch long enough to show a stall or a leak"
        allowed = coverage.seconds_for_launches(self._settings.min_time)
        if launches < self._launches_to_pass and seconds < min(
            allowed, self._settings.compare_time
        ):
            return f"the {self._launches_to_pass} launches that would show a slow process"
        return None

    def wanted(self, changes: Mapping[str, Change]) -> Wanted:
        fewest = AtLeast(self._fewest_pairs, _SHORTEST_LAUNCH)
        rule = UntilPrecise(fewest, _FIRST_PRECISION * self._limit, self._settings.min_time)
        if chosen := self._plan(changes):
            name, ahead = chosen
            fewest = AtLeast(max(self._fewest_pairs, ahead.pairs // _PATIENCE), self._shortest)
            pairs = min(_PATIENCE * ahead.pairs, self._costs.most_pairs)
            of_total = name == "throughput"
            rule = UntilPrecise(fewest, ahead.standard_error, pairs * self._costs.pair, of_total)
            if name in self.floors:
                rule = replace(rule, part=partial(of_part, name=name, floor=self.floors[name]))
        elif self._launches:
            rule = UntilPrecise(fewest, math.inf, 0)
        return Wanted(rule, self._long_launch(changes))

    def launches_in_next_trial(self, changes: Mapping[str, Change]) -> int:
        chosen = self._plan(changes)
        return chosen[1].launches if chosen else 1

    def seconds_to_go(self, changes: Mapping[str, Change], launches: int) -> float | None:
        """None where the sides have not been timed together."""
        if not self._launches:
            return None
        costs, left = self._costs, max(1, self._launches_to_pass - launches)
        chosen = self._plan(changes)
        if chosen and _is_past_threshold(changes[chosen[0]]):
            return chosen[1].seconds
        for_time = (
            chosen[1].seconds if chosen else left * (costs.launch + costs.fewest_pairs * costs.pair)
        )
        untimed = (each for name, each in changes.items() if name not in _TIMED)
        undecided = [each for each in untimed if each.verdict == "inconclusive"]
        return max([for_time, *map(self._seconds_for_untimed, undecided)])

    def _seconds_for_untimed(self, change: Change) -> float:
        """More calls do not sharpen a figure such as peak memory."""
        worse = -1 if more_is_better(change.unit, change.better) else 1
        trials = [[Seen(worse * each, 0, 1)] for each in change.log_ratios or [0]]
        limit = math.log1p(change.threshold or 0)
        return plan(trials, limit=limit, budget=self.budget, costs=self._costs).seconds

    @property
    def _launches_to_pass(self) -> int:
        if self._call is None:
            return FEWEST_LAUNCHES
        return coverage.launches_to_pass(self._call, self._settings.min_time)

    def _long_launch(self, changes: Mapping[str, Change]) -> LongLaunch | None:
        latency, growth = changes.get("latency"), changes.get(GROWTH)
        excess = [each.ratio.total - each.ratio.typical for each in self._launches if each.is_long]
        stalls = "throughput" in changes and excess and fmean(excess) > self._limit / 2
        leaks = growth and _is_past_threshold(growth)
        if (
            latency
            and _is_past_threshold(latency)
            and len(self._launches) < self.budget.trials_to_confirm
        ):
            return None  # it will probably fail anyway
        if not (self._lacks_long or stalls or leaks):
            return None
        is_first = not self._launches and "latency" in self._case.gated
        return LongLaunch(self._settings.min_time, self._limit if is_first else math.inf)

    def _plan(self, changes: Mapping[str, Change]) -> tuple[str, Plan] | None:
        """One metric is enough to fail, and all are needed to pass. None if no time is open."""
        if not self._launches:
            return None
        timed = [name for name in _TIMED if name in changes]
        undecided = [name for name in timed if changes[name].verdict == "inconclusive"]
        worse = [name for name in timed if _is_past_threshold(changes[name])]
        # A stream's parts say where it is slower, so their verdict is worth more than the whole's.
        worse = [name for name in worse if name in STREAM_PARTS] or worse
        plans = [(name, self._plan_for(name)) for name in worse or undecided]
        return (min if worse else max)(plans, key=lambda each: each[1].seconds, default=None)

    def _plan_for(self, name: str) -> Plan:
        trials = defaultdict(list)
        for each in self._launches:
            ratio = each.ratio.parts.get(name, each.ratio)
            trials[each.trial].append(
                Seen(ratio.total, ratio.total_error, each.pairs)
                if name == "throughput"
                else Seen(ratio.typical, ratio.typical_error, each.pairs)
            )
        return plan([*trials.values()], limit=self._limit, budget=self.budget, costs=self._costs)

    @property
    def _overhead(self) -> float:
        """The first launch may have exported, or learned what to import."""
        return fmean(each.overhead for each in self._launches[1:] or self._launches)

    @property
    def _shortest(self) -> float:
        """Seconds of samples in a launch of an undecided case.

        Wall times wander, so a few can agree and all be off. After a slow load, more cost little.
        """
        worth = min(self._overhead, 2 * self._settings.min_time) if self._by_wall_alone else 0
        return max(_SHORTEST_LAUNCH, worth)

    @property
    def _costs(self) -> Costs:
        overhead = self._overhead
        pair = median(each.pair_seconds for each in self._launches)
        longest = max(self._settings.compare_time / _LAUNCHES_IN_ITS_TIME, 2 * overhead)
        fewest = max(self._fewest_pairs, math.ceil(self._shortest / pair))
        free = self.budget.trials_to_confirm if self.company.has_suspects else 0
        return Costs(
            overhead,
            pair,
            fewest,
            max(fewest, int(longest / pair)),
            self._servers / self.company.cases,
            free,
        )


def _is_past_threshold(change: Change) -> bool:
    return change.worsening > (change.threshold or 0)
