"""The evidence on one case: for each metric, a log ratio from each pair of launches."""

import math
from collections import defaultdict
from statistics import fmean, median

from perfsuite.errors import CaseError
from perfsuite.matrix.case import Case
from perfsuite.measuring.observations import Observations
from perfsuite.results.comparison import Change
from perfsuite.verdict.intervals import paired
from perfsuite.verdict.judge import ErrorBudget, effective_threshold, judge
from perfsuite.verdict.pairs import LaunchRatio


class Ratios:
    def __init__(self, base: Observations, head: Observations) -> None:
        self._base, self._head = base, head
        self._logs: dict[str, list[float]] = defaultdict(list)

    def add_launch(self, by_turns: LaunchRatio | None) -> None:
        """From each side's latest. `by_turns` is None where they were not loaded together."""
        before, after = _latest_figures(self._base), _latest_figures(self._head)
        gated = self._head.case.gated
        if lost := [name for name in gated if name in before and name not in after]:
            raise CaseError(f"HEAD did not measure {', '.join(lost)}")
        logs = {name: math.log(after[name] / before[name]) for name in before if name in after}
        if by_turns:
            logs["latency"] = by_turns.typical
            old, new = (side.details["items_per_call"] for side in (self._base, self._head))
            logs["throughput"] = math.log(new / old) - by_turns.total
        for name, value in logs.items():
            self._logs[name].append(value)

    def mean_log(self, metric: str) -> float:
        return fmean(self._logs.get(metric) or [0])

    def judged(self, by: Case, budget: ErrorBudget) -> dict[str, Change]:
        """By the limits of that definition."""
        settings, metrics, changes = by.settings, by.metrics, {}
        for name in filter(self._logs.get, by.gated):
            unit, better = metrics[name].unit, metrics[name].better
            base = max(median(self._base.samples[name][0]), metrics[name].floor)
            threshold = effective_threshold(
                settings.threshold, unit=unit, base=base, memory_floor=settings.memory_floor
            )
            estimate = paired(self._logs[name])
            changes[name] = judge(
                estimate,
                unit=unit,
                better=better,
                threshold=threshold,
                ceiling=settings.ceiling,
                budget=budget,
            )
        return changes


def _latest_figures(side: Observations) -> dict[str, float]:
    """Of the metrics that every launch has given, and that can have a ratio."""
    complete = {name: each for name, each in side.samples.items() if len(each) == side.launches}
    floors = {name: metric.floor for name, metric in side.case.metrics.items()}
    figures = {name: max(median(each[-1]), floors.get(name, 0)) for name, each in complete.items()}
    return {name: figure for name, figure in figures.items() if figure > 0}
