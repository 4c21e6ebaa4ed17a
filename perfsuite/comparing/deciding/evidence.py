"""What one case's launches have shown of each metric."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, median

from perfsuite.errors import CaseError
from perfsuite.matrix.case import Case
from perfsuite.measuring.drivers.driver import Sampled
from perfsuite.measuring.launcher import Launched
from perfsuite.measuring.observations import Observations
from perfsuite.results.comparison import Change, InputChange
from perfsuite.verdict.coverage import LongLaunch
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.metric import Rules, Thresholds, judge_metric, lacking_calls
from perfsuite.verdict.pairs import LaunchRatio, cpu_times, with_parts

_NO_STREAM = ", as its call no longer yields piece by piece. If that is meant, set `gate`."


@dataclass(frozen=True)
class LaunchSummary:
    """What is kept of one launch of both sides."""

    figures: Mapping[str, tuple[float, float]]  # of each metric, the base's and HEAD's
    # Where the sides took turns, the ratio of their times is known better than the figures tell.
    ratio: LaunchRatio | None
    log_ratios: Mapping[str, float]
    pairs: int  # of timings
    calls: int
    call_seconds: float | None  # of the base's typical call
    sampling_seconds: float
    overhead: float
    seconds_of_servers: float
    is_long: bool  # enough for a rare call to show
    has_cpu_times: bool


class Evidence:
    """The launches that count, trial by trial, and the verdict on each metric so far.

    A trial gives one log ratio for each metric, however many launches and calls it had, because
    those share a memory layout and so are not independent.
    """

    def __init__(self, base: Observations, head: Observations, budget: ErrorBudget) -> None:
        self._base, self._head, self._case = base, head, head.case
        self.planned_budget = self.budget = budget
        self.trials: list[list[LaunchSummary]] = []
        self.summaries: list[LaunchSummary] = []  # of all the trials
        self.changes: dict[str, Change] = {}  # of the gated metrics, by HEAD's limits

    @property
    def launches(self) -> int:
        return len(self.summaries)

    @property
    def lacking_calls(self) -> Mapping[str, str]:
        metrics = self._case.metrics
        return lacking_calls({k: Rules.of(metrics[k]) for k in self.changes}, self._fewest_calls)

    def lost_metrics(self) -> CaseError | None:
        """Make an error of the gated metrics that the latest launch had only on the base."""
        before, after, case = _latest_figures(self._base), _latest_figures(self._head), self._case
        lost = [name for name in case.gated if name in before and name not in after]
        if names := [name for name in lost if not case.metrics[name].may_be_unknown]:
            why = _NO_STREAM if case.conditional.issuperset(names) else ""
            return CaseError(f"HEAD did not measure {', '.join(names)}{why}")
        return None

    def add(self, launched: Launched, *, together: bool, starts_trial: bool) -> None:
        """Take in each side's latest launch. If they were not `together`, `launched` is HEAD's."""
        sampled = launched.sampled or Sampled()
        rounds, ratio = sampled.rounds, self._ratio(sampled) if together else None
        before, after = _latest_figures(self._base), _latest_figures(self._head)
        long = LongLaunch(self._case.settings.min_time)
        summary = LaunchSummary(
            figures={name: (before[name], after[name]) for name in before.keys() & after.keys()},
            ratio=ratio,
            log_ratios=self._log_ratios(ratio) if ratio else {},
            pairs=len(rounds),
            calls=sampled.calls * len(rounds),
            call_seconds=median(each[0].seconds for each in rounds) if rounds else None,
            sampling_seconds=sampled.seconds,
            overhead=launched.overhead,
            seconds_of_servers=launched.seconds_of_servers,
            # A side that is launched alone is timed for all of `min_time`.
            is_long=not together or long.is_met_by(rounds, sampled.calls),
            has_cpu_times=any(timing.cpu for each in rounds for timing in each),
        )
        if starts_trial:
            self.trials.append([])
        self.trials[-1].append(summary)
        self.summaries.append(summary)
        # A stream's metrics were not counted in advance, if it was not known to be one.
        unseen = self._case.conditional.difference(*(each.figures for each in self.summaries))
        found = sum(name not in unseen for name in self._case.gated)
        self.budget = self.planned_budget.stretched(max(1, self._case.tests), found)
        self.changes = self.judged_by(self._case)

    def judged_by(self, case: Case) -> dict[str, Change]:
        """Judge every gated metric so far, with the gate and the limits of that definition."""
        metrics, limits, changes = case.metrics, Thresholds.of(case.settings), {}
        for name in case.gated:
            rules = Rules.of(metrics[name])
            trials = [[each for each in trial if name in each.figures] for trial in self.trials]
            if figures := [each.figures[name] for trial in trials for each in trial]:
                logs = [fmean(_log_ratio(name, rules, e) for e in t) for t in trials if t]
                before, after = zip(*figures, strict=True)
                changes[name] = judge_metric(
                    rules, before, after, limits, self.budget, self._fewest_calls, logs
                )
        return changes

    def inputs(self) -> list[InputChange]:
        """Give each size of a cycle, or the samples that slowed most."""
        before, after = self._base.by_input(), self._head.by_input()
        added = {name: after[name] - before[name] for name in after if name in before}
        return [
            InputChange(name=name, before=before[name], after=after[name])
            for name in self._head.shown_inputs(added)
        ]

    @property
    def _fewest_calls(self) -> int:
        return min(self._base.fewest_calls, self._head.fewest_calls)

    def _ratio(self, sampled: Sampled) -> LaunchRatio:
        rounds, metrics = sampled.rounds, self._case.metrics
        parts = {name for each in rounds for name in each[-1].parts}
        ratio = with_parts(rounds, {k: each.floor for k, each in metrics.items() if k in parts})
        # These are stored so that the ratio can be worked out again from the results.
        by_cpu = zip(*cpu_times(rounds), strict=True) if ratio.by_cpu else (None, None)
        for side, seconds in zip((self._base, self._head), by_cpu, strict=True):
            side.add_launch_detail("cpu_samples", seconds and list(seconds))
        return ratio

    def _log_ratios(self, ratio: LaunchRatio) -> dict[str, float]:
        old, new = (side.details["items_per_call"] for side in (self._base, self._head))
        whole = {"latency": ratio.typical, "throughput": math.log(new / old) - ratio.total}
        return whole | {name: part.typical for name, part in ratio.parts.items()}


def _log_ratio(name: str, rules: Rules, launch: LaunchSummary) -> float:
    if name in launch.log_ratios:
        return launch.log_ratios[name]
    before, after = map(rules.with_floor, launch.figures[name])
    return math.log(after / before)


def _latest_figures(side: Observations) -> dict[str, float]:
    """Give the metrics that every launch has had, and that can have a ratio."""
    complete = {name: each for name, each in side.samples.items() if len(each) == side.launches}
    floored = {name for name, metric in side.case.metrics.items() if metric.floor}
    figures = {name: median(each[-1]) for name, each in complete.items()}
    return {name: figure for name, figure in figures.items() if figure > 0 or name in floored}
