"""How long one case's launches should be, and how much more it needs."""

import math
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, median

from perfsuite.base.units import more_is_better
from perfsuite.comparing.deciding.evidence import Evidence, LaunchSummary
from perfsuite.matrix.case import Case
from perfsuite.measuring.drivers.driver import SamplingTarget
from perfsuite.results.comparison import Change
from perfsuite.verdict import coverage
from perfsuite.verdict.coverage import LongLaunch
from perfsuite.verdict.intervals import FEWEST_LAUNCHES
from perfsuite.verdict.pairs import of_part
from perfsuite.verdict.planning import Costs, Plan, Seen, plan
from perfsuite.verdict.stopping import AtLeast, UntilPrecise

_SHORTEST_LAUNCH = 0.15  # seconds of timings, of both sides
_LAUNCHES_IN_ITS_TIME = 30  # the fewest that `compare_time` must have room for
_LAUNCHES_FOR_MIN_SAMPLES = {False: 2, True: 5}
_FIRST_PRECISION = 1 / 2  # of the threshold
_PATIENCE = 2  # times the planned timings, for a launch that is noisier than the others
_OF_THE_WHOLE_CALL = ("latency", "throughput")


@dataclass(frozen=True)
class Company:
    """The open cases, with which one shares the cost of each trial's fork servers."""

    cases: int = 1
    has_suspects: bool = False


class Planner:
    """Finds the cheapest way to a verdict, from the noise and the costs that launches have shown.

    It has no state of its own. It chooses how much to measure, and never what the verdict is.
    """

    def __init__(self, case: Case, evidence: Evidence) -> None:
        self._case, self._settings, self._evidence = case, case.settings, evidence
        self._limit = math.log1p(case.settings.threshold)
        # Where each call is a new process, a launch costs little, and more trials decide sooner.
        launches = _LAUNCHES_FOR_MIN_SAMPLES[case.workload.is_a_process]
        self._fewest_pairs = math.ceil(case.settings.min_samples / launches)
        self._needs_long = any(metric.needs_long_launch for metric in case.judged.values())

    def shortfall(self, seconds: float) -> str | None:
        """Say what the case still lacks to pass, after `seconds` of trials."""
        if self._lacks_long:
            return "a launch long enough to show a stall or a leak"
        allowed = coverage.seconds_for_launches(self._settings.min_time)
        has_time = seconds < min(allowed, self._settings.compare_time)
        if has_time and self._evidence.launches < self._launches_to_pass:
            return f"the {self._launches_to_pass} launches that would show a slow process"
        return None

    def target(self, company: Company) -> SamplingTarget:
        """Say when the next launch may stop taking timings."""
        fewest = AtLeast(self._fewest_pairs, _SHORTEST_LAUNCH)
        rule = UntilPrecise(fewest, _FIRST_PRECISION * self._limit, self._settings.min_time)
        if chosen := self._plan(company):
            (name, ahead), costs = chosen, self._costs(company)
            # The first launch is plain, and so may be far noisier than the next.
            pairs = ahead.pairs // _PATIENCE if len(self._paired) > 1 else 0
            fewest = AtLeast(max(self._fewest_pairs, pairs), self._shortest)
            seconds = min(_PATIENCE * ahead.pairs, costs.most_pairs) * costs.pair
            rule = UntilPrecise(fewest, ahead.standard_error, seconds, name == "throughput")
            if name not in _OF_THE_WHOLE_CALL:
                floor = self._case.metrics[name].floor
                rule = replace(rule, part=partial(of_part, name=name, floor=floor))
        elif self._paired:
            # It runs only to show a rare fault, but a stray ratio would undo the pass.
            rule = UntilPrecise(AtLeast(self._fewest_pairs, self._shortest), math.inf, 0)
        return SamplingTarget(rule, self._long_launch())

    @property
    def suspects_the_load(self) -> bool:
        """Say whether a start looks slower, which forks and shared loading only estimate."""
        metrics = self._case.metrics
        return any(
            metrics[name].includes_load and change.is_past_threshold and not change.explained_by
            for name, change in self._evidence.changes.items()
        )

    def launches_in_next_trial(self, company: Company) -> int:
        chosen = self._plan(company)
        return chosen[1].launches if chosen else 1

    def seconds_to_go(self, company: Company) -> float | None:
        """Estimate the time to a verdict, or give None if the sides have not taken turns."""
        if not self._paired:
            return None
        changes, costs, chosen = self._evidence.changes, self._costs(company), self._plan(company)
        if chosen and changes[chosen[0]].is_past_threshold:
            return chosen[1].seconds
        left = max(1, self._launches_to_pass - self._evidence.launches)
        shortest = costs.launch + costs.fewest_pairs * costs.pair
        untimed = (each for name, each in changes.items() if name not in self._timed)
        others = [self._seconds_for(e, costs) for e in untimed if e.verdict == "inconclusive"]
        return max([chosen[1].seconds if chosen else left * shortest, *others])

    def _seconds_for(self, untimed: Change, costs: Costs) -> float:
        """Estimate the time to decide a metric that more calls do not sharpen, like memory."""
        worse = -1 if more_is_better(untimed.unit, untimed.better) else 1
        trials = [[Seen(worse * each, 0, 1)] for each in untimed.log_ratios or [0]]
        limit = math.log1p(untimed.threshold or 0)
        return plan(trials, limit=limit, budget=self._evidence.budget, costs=costs).seconds

    @property
    def _paired(self) -> list[LaunchSummary]:
        return [each for each in self._evidence.summaries if each.ratio]

    @property
    def _timed(self) -> list[str]:
        """List the gated metrics whose ratio comes from the sides' turns."""
        names = {name for each in self._paired for name in each.log_ratios}
        return [name for name in self._evidence.changes if name in names]

    @property
    def _lacks_long(self) -> bool:
        return self._needs_long and not any(each.is_long for each in self._evidence.summaries)

    @property
    def _launches_to_pass(self) -> int:
        calls = [each.call_seconds for each in self._evidence.summaries if each.call_seconds]
        if not calls:
            return FEWEST_LAUNCHES
        return coverage.launches_to_pass(calls[-1], self._settings.min_time)

    def _long_launch(self) -> LongLaunch | None:
        changes, paired, metrics = self._evidence.changes, self._paired, self._case.metrics
        worse = [name for name, change in changes.items() if change.is_past_threshold]
        if "latency" in worse and len(paired) < self._evidence.budget.trials_to_confirm:
            return None  # It will probably fail anyway.
        excess = [e.ratio.total - e.ratio.typical for e in paired if e.ratio and e.is_long]
        stalls = "throughput" in changes and excess and fmean(excess) > self._limit / 2
        # A short launch would not have the figure that is to be confirmed.
        needs_calls = any(metrics[k].may_be_unknown and metrics[k].needs_long_launch for k in worse)
        if not (self._lacks_long or stalls or needs_calls):
            return None
        is_first = not paired and "latency" in self._case.gated
        return LongLaunch(self._settings.min_time, self._limit if is_first else math.inf)

    def _plan(self, company: Company) -> tuple[str, Plan] | None:
        """Plan for the quickest metric to fail, or else the slowest to pass, if any is open."""
        changes, timed = self._evidence.changes, self._timed
        undecided = [name for name in timed if changes[name].verdict == "inconclusive"]
        worse = [name for name in timed if changes[name].is_past_threshold]
        # A call's parts say where it is slower, so their verdict is worth more than the whole's.
        worse = [name for name in worse if name not in _OF_THE_WHOLE_CALL] or worse
        plans = [(name, self._plan_for(name, company)) for name in worse or undecided]
        return (min if worse else max)(plans, key=lambda each: each[1].seconds, default=None)

    def _plan_for(self, name: str, company: Company) -> Plan:
        def seen(launch: LaunchSummary) -> Seen:
            assert launch.ratio is not None
            ratio = launch.ratio.parts.get(name, launch.ratio)
            if name == "throughput":
                return Seen(ratio.total, ratio.total_error, launch.pairs)
            return Seen(ratio.typical, ratio.typical_error, launch.pairs)

        trials = [
            [seen(each) for each in trial] for trial in self._evidence.trials if trial[0].ratio
        ]
        budget, costs = self._evidence.budget, self._costs(company)
        return plan(trials, limit=self._limit, budget=budget, costs=costs)

    @property
    def _overhead(self) -> float:
        """Average the overhead of the launches after the first, which may export or import.

        Until there is one, take it to be small. Trials count alike, so one that was made very
        precise to spare others is wasted if they turn out to be cheap.
        """
        first, *later = (each.overhead for each in self._paired)
        return fmean(later) if later else min(first, self._settings.min_time)

    @property
    def _shortest(self) -> float:
        """Return the fewest seconds of timings for a launch of an undecided case.

        Wall times wander, so a few can agree and all be off. After a slow load, more cost little.
        Whole processes scatter most, and in short launches would use up the limit on trials.
        """
        if self._paired[-1].has_cpu_times:
            return _SHORTEST_LAUNCH
        worth = math.inf if self._case.workload.is_a_process else self._overhead
        return max(_SHORTEST_LAUNCH, min(worth, 2 * self._settings.min_time))

    def _costs(self, company: Company) -> Costs:
        pair = median(each.sampling_seconds / each.pairs for each in self._paired)
        longest = max(self._settings.compare_time / _LAUNCHES_IN_ITS_TIME, 2 * self._overhead)
        fewest = max(self._fewest_pairs, math.ceil(self._shortest / pair))
        servers = self._evidence.summaries[-1].seconds_of_servers / company.cases
        free = self._evidence.budget.trials_to_confirm if company.has_suspects else 0
        return Costs(self._overhead, pair, fewest, max(fewest, int(longest / pair)), servers, free)
