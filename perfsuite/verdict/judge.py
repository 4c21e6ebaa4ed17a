"""From an estimate to a metric's verdict."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from perfsuite.base.units import more_is_better
from perfsuite.results.comparison import Change, MetricVerdict, Verdict
from perfsuite.verdict.intervals import FEWEST_LAUNCHES, Estimate

DEFAULT_FALSE_ALARM_RATE = 0.01
MISS_RATE = 0.01  # of calling a case unchanged that regressed by the threshold

# Where launches cannot be added, a larger ratio is taken for a change and not for a slow mode.
_WIDEST_MODES = 2.0
_WIDEST_STORED_MODES = 1.4  # lower, as most stored runs have only three launches
_MISS_SHARE = 0.8
_LARGEST_LOG = 700.0  # keeps an interval's ends finite, for JSON
_WORST_FIRST: tuple[MetricVerdict, ...] = ("regressed", "inconclusive", "improved", "unchanged")


@dataclass(frozen=True)
class ErrorBudget:
    """How one run's false-alarm rate is shared out."""

    tests: int  # gated metrics, over all cases
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
    sequential: bool = True  # whether the verdict is looked at after every trial

    @property
    def trials_to_confirm(self) -> int:
        """Count the trials needed to call a change, unless it is too large to be a mode.

        A process can land in a fast or a slow mode for its whole life. HEAD then draws the slow
        one and the base the fast one in up to a quarter of all trials, and a few such trials
        in a row look like a precise change to a t-interval. So wait until a streak in either
        direction is rarer than the false-alarm rate allows.
        """
        streak = math.log(2 * self.tests / self.false_alarm_rate, 4)
        return max(FEWEST_LAUNCHES, math.ceil(streak))

    def stretched(self, planned: int, found: int) -> "ErrorBudget":
        """Shrink the shares, for a case that has more metrics than were planned for."""
        return replace(self, tests=max(self.tests, math.ceil(self.tests * found / planned)))

    def rules_out_a_streak(self, estimate: Estimate) -> bool:
        is_rare = 2 * self.tests * estimate.streak_chance <= self.false_alarm_rate
        widest = _WIDEST_MODES if self.sequential else _WIDEST_STORED_MODES
        return is_rare or abs(estimate.centre) >= math.log(widest)

    def alarm_tail(self, launches: int) -> float:
        # Before `trials_to_confirm`, only the end of the time budget can make a look count.
        look = max(0, launches - self.trials_to_confirm)
        return self.false_alarm_rate / self.tests / 2 * self._share(look)

    def miss_tail(self, launches: int) -> float:
        """Give one look's miss rate. Looks mostly fail together, so shares may add up past 1.

        A simulation in the tests holds this to `MISS_RATE`, over all the looks that a case gets.
        """
        return MISS_RATE * (_MISS_SHARE / launches if self.sequential else 1)

    def _share(self, look: int) -> float:
        """Give a look's share: 1/3, 1/6, 1/10, ..., which never add up to more than 1."""
        return 2 / ((look + 2) * (look + 3)) if self.sequential else 1


def judge(
    estimate: Estimate,
    *,
    unit: str,
    threshold: float,
    budget: ErrorBudget,
    ceiling: float | None = None,
    better: str | None = None,
) -> Change:
    centre = estimate.centre
    known: dict[str, Any] = {
        "threshold": threshold,
        "ceiling": ceiling,
        "unit": unit,
        "better": better,
    }
    if estimate.launches < FEWEST_LAUNCHES:
        return Change(verdict="inconclusive", ratio=_ratio(centre), **known)
    worse = -1 if more_is_better(unit, better) else 1
    limit = math.log1p(threshold)
    margin = estimate.margin(budget.alarm_tail(estimate.launches))
    worst = worse * centre + estimate.margin(budget.miss_tail(estimate.launches))
    verdict: MetricVerdict
    if abs(centre) > max(margin, limit) and budget.rules_out_a_streak(estimate):
        verdict = "regressed" if worse * centre > 0 else "improved"
    else:
        verdict = "unchanged" if worst < limit else "inconclusive"
    return Change(
        verdict=verdict,
        ratio=_ratio(centre),
        low=_ratio(centre - margin),
        high=_ratio(centre + margin),
        bound=_ratio(worse * worst),
        **known,
    )


def case_verdict(changes: Iterable[Change]) -> Verdict:
    return min((change.verdict for change in changes), key=_WORST_FIRST.index, default="unchanged")


def _ratio(log: float) -> float:
    return math.exp(max(-_LARGEST_LOG, min(_LARGEST_LOG, log)))
