"""What one case's launches have shown of each metric."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median

from perfsuite.errors import CaseError
from perfsuite.matrix.case import Case
from perfsuite.measuring.drivers.driver import Sampled
from perfsuite.measuring.launcher import Launched
from perfsuite.measuring.observations import LaunchRecord, Observations
from perfsuite.results.comparison import Change, InputChange
from perfsuite.sdk.metric import ANSWER_SHARE
from perfsuite.verdict.coverage import LongLaunch
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.metric import (
    Rules,
    Thresholds,
    is_too_rare_to_judge,
    judge_metric,
    lacking_calls,
    with_explanations,
)
from perfsuite.verdict.pairs import LaunchRatio, cpu_times, from_seconds, with_parts
from perfsuite.verdict.waivers import cost_of

_NO_STREAM = ", as its call no longer yields piece by piece. If that is meant, set `gate`."
_CACHE_GAIN = 5  # A call that is not this many times quicker than the base's has no new cache.
_LIKE_LENGTHS = 0.002  # Answers may differ in length by this share, and still be timed whole.


@dataclass(frozen=True)
class LaunchSummary:
    """What is kept of one launch of both sides."""

    of_head: LaunchRecord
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
        self.is_newly_cached = False  # Its times are then those of both sides' cold calls.
        self.has_unlike_answers = False  # in a launch, of which whole calls were then left out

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
            why = _NO_STREAM if self._of_tokens.issuperset(names) else ""
            return CaseError(f"HEAD did not measure {', '.join(names)}{why}")
        return None

    def add(self, launched: Launched, *, together: bool, starts_trial: bool) -> None:
        """Take in each side's latest launch. If they were not `together`, `launched` is HEAD's."""
        sampled = launched.sampled or Sampled()
        rounds, ratio = sampled.rounds, self._ratio(sampled) if together else None
        before, after = _latest_figures(self._base), _latest_figures(self._head)
        figures = {name: (before[name], after[name]) for name in before.keys() & after.keys()}
        if self._answers_differ_in_length(figures):
            self.has_unlike_answers = True
            figures = {k: v for k, v in figures.items() if not self._is_of_whole_answers(k)}
        if not self.summaries:
            self.is_newly_cached = self._looks_newly_cached()
        if self.is_newly_cached:
            ratio = from_seconds(self._base.latest.cold_seconds, self._head.latest.cold_seconds)
            figures = {k: v for k, v in figures.items() if not self._is_of_warm_calls(k)}
        long = LongLaunch(self._case.settings.min_time)
        summary = LaunchSummary(
            of_head=self._head.latest,
            figures=figures,
            ratio=ratio if together else None,
            log_ratios=self._log_ratios(ratio) if ratio else {},
            pairs=len(rounds),
            calls=sampled.calls * len(rounds),
            call_seconds=median(each[0].own_seconds for each in rounds) if rounds else None,
            sampling_seconds=sampled.seconds,
            overhead=launched.overhead,
            seconds_of_servers=launched.seconds_of_servers,
            # A side that is launched alone is timed for all of `min_time`.
            is_long=not together or long.is_met_by(rounds, sampled.calls),
            has_cpu_times=any(timing.cpu for each in rounds for timing in each),
        )
        if starts_trial or not self.trials:
            self.trials.append([])
        self.trials[-1].append(summary)
        self.summaries.append(summary)
        # A stream's metrics were not counted in advance, if it was not known to be one.
        unseen = self._case.conditional.difference(*(each.figures for each in self.summaries))
        found = sum(name not in unseen for name in self._case.gated)
        self.budget = self.planned_budget.stretched(max(1, self._case.tests), found)
        self.changes = self.judged_by(self._case)

    def follow_the_sides(self) -> None:
        """Leave out the launches that the sides have dropped."""
        kept = set(self._head.records)
        if any(each.of_head not in kept for each in self.summaries):
            trials = ([each for each in trial if each.of_head in kept] for trial in self.trials)
            self.trials = list(filter(None, trials))
            self.summaries = [each for trial in self.trials for each in trial]
            self.changes = self.judged_by(self._case)

    def judged_by(self, case: Case) -> dict[str, Change]:
        """Judge every gated metric so far, with the gate and the limits of that definition."""
        metrics, limits, changes = case.metrics, Thresholds.of(case.settings), {}
        rules, calls = {name: Rules.of(metrics[name]) for name in case.gated}, self._fewest_calls
        for name, own in rules.items():
            trials = [[each for each in trial if name in each.figures] for trial in self.trials]
            if figures := [each.figures[name] for trial in trials for each in trial]:
                logs = [fmean(_log_ratio(name, own, e) for e in t) for t in trials if t]
                before, after = zip(*figures, strict=True)
                change = judge_metric(own, before, after, limits, self.budget, calls, logs)
                if (
                    self.is_newly_cached
                    and cost_of(name) == "latency"
                    and change.verdict == "improved"
                ):
                    # Work that is done while loading makes even the first call quick.
                    change = change.model_copy(update={"verdict": "unchanged"})
                if not is_too_rare_to_judge(own, change, len(logs), len(trials)):
                    changes[name] = change
        return with_explanations(changes, rules, self._bases())

    def _bases(self) -> dict[str, float]:
        figures = defaultdict(list)
        for launch in self.summaries:
            for name, (before, _) in launch.figures.items():
                figures[name].append(before)
        return {name: median(each) for name, each in figures.items()}

    def _looks_newly_cached(self) -> bool:
        base, head = self._base.latest, self._head.latest
        is_quicker = _CACHE_GAIN * (head.typical_seconds or 0) < (base.typical_seconds or 0)
        return head.looks_cached and not base.looks_cached and is_quicker

    def _answers_differ_in_length(self, figures: Mapping[str, tuple[float, float]]) -> bool:
        """Say whether they do, and the first token and the later ones can be judged instead."""
        before, after = figures.get(ANSWER_SHARE.name, (1, 1))
        is_alike = math.isclose(before, after, rel_tol=_LIKE_LENGTHS)
        return not is_alike and self._of_tokens <= figures.keys() & self._case.gated

    def _is_of_whole_answers(self, name: str) -> bool:
        is_a_time = name in ("latency", "throughput") or self._is_of_warm_calls(name)
        return is_a_time and name not in self._of_tokens

    @cached_property
    def _of_tokens(self) -> set[str]:
        return {name for name, metric in self._case.metrics.items() if metric.is_of_tokens}

    def _is_of_warm_calls(self, name: str) -> bool:
        """Say whether a metric follows the time of a call, and has no figure for a cold one."""
        metric = self._case.metrics.get(name)
        is_cold = metric and (metric.includes_load or metric.only_with == "cycle")
        return bool(metric and metric.follows == "latency" and not is_cold)

    def inputs(self) -> list[InputChange]:
        """Give each size of a cycle, or the samples that slowed most."""
        names = self._head.slowest_inputs.names
        before, after = self._base.by_input(names), self._head.by_input(names)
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
    """Give the latest launch's metrics that can have a ratio."""
    floored = {name for name, metric in side.case.metrics.items() if metric.floor}
    figures = {name: median(each) for name, each in side.latest.figures.items()}
    return {name: figure for name, figure in figures.items() if figure > 0 or name in floored}
