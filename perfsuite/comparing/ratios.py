"""The evidence on one case: for each metric, a log ratio from each pair of launches."""

import math
from collections import defaultdict
from statistics import fmean, median

from perfsuite.base.metrics import UNITS
from perfsuite.errors import CaseError
from perfsuite.matrix.case import Case
from perfsuite.measuring.measure import Readings
from perfsuite.results.comparison import Change
from perfsuite.verdict.intervals import paired
from perfsuite.verdict.judge import ErrorBudget, effective_threshold, judge
from perfsuite.verdict.pairs import LaunchRatio


class Ratios:
    def __init__(self, base: Readings, head: Readings) -> None:
        self._base, self._head = base, head
        self._logs: dict[str, list[float]] = defaultdict(list)

    def add_launch(self, by_turns: LaunchRatio | None) -> None:
        """From each side's latest. `by_turns` is None where they were not loaded together."""
        before, after = _latest_figures(self._base), _latest_figures(self._head)
        gated = self._head.subject.case.gated
        if lost := [name for name in gated if name in before and name not in after]:
            raise CaseError(f"HEAD did not measure {', '.join(lost)}")
        logs = {name: math.log(after[name] / before[name]) for name in before if name in after}
        if by_turns:
            logs["latency"] = by_turns.typical
            logs["throughput"] = math.log(self._head.items / self._base.items) - by_turns.total
        for name, value in logs.items():
            self._logs[name].append(value)

    def mean_log(self, metric: str) -> float:
        return fmean(self._logs.get(metric) or [0])

    def judged(self, by: Case, plan: ErrorBudget) -> dict[str, Change]:
        """By the limits of that definition."""
        settings, changes = by.settings, {}
        for name in filter(self._logs.get, by.gated):
            unit, base = UNITS[name], median(self._base.samples[name][0])
            threshold = effective_threshold(
                settings.threshold, unit=unit, base=base, memory_floor=settings.memory_floor
            )
            estimate = paired(self._logs[name])
            changes[name] = judge(
                estimate, unit=unit, threshold=threshold, ceiling=settings.ceiling, plan=plan
            )
        return changes


def _latest_figures(side: Readings) -> dict[str, float]:
    """Of the metrics that every launch has given, and that can have a ratio."""
    complete = {name: each for name, each in side.samples.items() if len(each) == side.launches}
    return {name: figure for name, each in complete.items() if (figure := median(each[-1])) > 0}
