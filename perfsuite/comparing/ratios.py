"""The evidence on one case: for each metric, a log ratio from each trial."""

import math
from collections import defaultdict
from statistics import fmean, median

from perfsuite.errors import CaseError
from perfsuite.matrix.case import Case
from perfsuite.measuring.observations import Observations
from perfsuite.results.comparison import Change
from perfsuite.results.names import GROWTH, STREAM_PARTS
from perfsuite.sdk.metric import Metric
from perfsuite.verdict.intervals import paired
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.metric import Rule, Thresholds
from perfsuite.verdict.pairs import LaunchRatio

_NO_STREAM = ", as its call no longer yields piece by piece. If that is meant, set `gate`."


class Ratios:
    def __init__(self, base: Observations, head: Observations) -> None:
        self._base, self._head = base, head
        self._figures: dict[str, list[tuple[int, float, float]]] = defaultdict(list)

    def add_launch(self, by_turns: LaunchRatio | None, trial: int) -> None:
        """From each side's latest. `by_turns` is None where they were not loaded together."""
        before, after = _latest_figures(self._base), _latest_figures(self._head)
        # Growth is unknown where the calls were too few, which is no fault of HEAD's.
        lost = (name for name in self._head.case.gated if name in before and name not in after)
        if names := [name for name in lost if name != GROWTH]:
            why = _NO_STREAM if {*names} <= {*STREAM_PARTS} else ""
            raise CaseError(f"HEAD did not measure {', '.join(names)}{why}")
        if by_turns:
            old, new = (side.details["items_per_call"] for side in (self._base, self._head))
            after["latency"] = before["latency"] * math.exp(by_turns.typical)
            after["throughput"] = before["throughput"] * new / old / math.exp(by_turns.total)
            for name in by_turns.parts.keys() & before.keys():
                before[name] = max(before[name], self._base.case.metrics[name].floor)
                after[name] = before[name] * math.exp(by_turns.parts[name].typical)
        for name in before.keys() & after.keys():
            self._figures[name].append((trial, before[name], after[name]))

    @property
    def fewest_calls(self) -> int:
        return min(self._base.fewest_calls, self._head.fewest_calls)

    def count(self, by: Case) -> int:
        """Of the gated metrics, those that it has or may yet get."""
        return sum(name in self._figures or name not in STREAM_PARTS for name in by.gated)

    def judged(self, by: Case, budget: ErrorBudget) -> dict[str, Change]:
        """By the limits of that definition."""
        metrics = by.metrics
        names = filter(self._figures.get, by.gated)
        return {name: self._change(metrics[name], by, budget) for name in names}

    def _change(self, metric: Metric, by: Case, budget: ErrorBudget) -> Change:
        rule = Rule(metric.name, metric.unit, metric.better, metric.floor)
        before, after, trials = [], [], defaultdict(list)
        for trial, old, new in self._figures[metric.name]:
            before.append(rule.with_floor(old))
            after.append(rule.with_floor(new))
            trials[trial].append(math.log(after[-1] / before[-1]))
        logs, limits = list(map(fmean, trials.values())), Thresholds.of(by.settings)
        change = rule.judge(paired(logs), (before, after), limits, budget, self.fewest_calls)
        return change.model_copy(update={"log_ratios": logs})


def _latest_figures(side: Observations) -> dict[str, float]:
    """Of the metrics that every launch has given, and that can have a ratio."""
    complete = {name: each for name, each in side.samples.items() if len(each) == side.launches}
    floored = {name for name, metric in side.case.metrics.items() if metric.floor}
    figures = {name: median(each[-1]) for name, each in complete.items()}
    return {name: figure for name, figure in figures.items() if figure > 0 or name in floored}
