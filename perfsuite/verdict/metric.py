"""The one place where a metric is judged: for live comparisons, results files and history."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from statistics import fmean, median

from perfsuite.base.units import BYTES
from perfsuite.results.comparison import Change
from perfsuite.results.names import GROWTH, TAILS
from perfsuite.verdict.intervals import Estimate
from perfsuite.verdict.judge import ErrorBudget, judge
from perfsuite.verdict.tails import as_a_tail

_SMALLEST_CHANGE_OF_GROWTH = 0.1  # allocators round


@dataclass(frozen=True)
class Thresholds:
    """How large a change must be to count. A matrix sets these, and each result stores them."""

    threshold: float
    tail_threshold: float
    memory_floor: float
    ceiling: float

    @classmethod
    def of(cls, settings: object) -> "Thresholds":
        return cls(*(getattr(settings, key.name) for key in fields(cls)))

    def as_stored_in(self, result: object) -> "Thresholds":
        """The limits that a stored case gives, and these for any that it does not."""
        stored = {key.name: getattr(result, key.name, None) for key in fields(self)}
        return replace(self, **{key: value for key, value in stored.items() if value is not None})


@dataclass(frozen=True)
class Rule:
    """How one metric's figures are compared."""

    name: str
    unit: str
    better: str | None
    floor: float | None

    def with_floor(self, figure: float) -> float:
        """The figure as it goes into a ratio.

        Growth is often 0, so it is shifted by its floor, which keeps its differences.
        """
        floor = self.floor or 0
        return figure + floor if self.name == GROWTH else max(figure, floor)

    def threshold(self, limits: Thresholds, base: float) -> float:
        """The smallest change that counts, as a share of the base's figure `base`."""
        least = max(limits.threshold, limits.tail_threshold if self.name in TAILS else 0)
        if self.name == GROWTH and self.floor:
            return max(least, _SMALLEST_CHANGE_OF_GROWTH, self.floor / base)
        return max(least, limits.memory_floor / base) if self.unit == BYTES else least

    def judge(
        self,
        estimate: Estimate,
        figures: tuple[Sequence[float], Sequence[float]],
        limits: Thresholds,
        budget: ErrorBudget,
        calls: int,
    ) -> Change:
        """Give the verdict on an estimate of the ratio.

        `figures` are the base's and HEAD's, one from each launch and with the floor applied.
        `calls` is the fewest calls that any launch has timed.
        """
        before, after = figures
        change = judge(
            estimate,
            unit=self.unit,
            better=self.better,
            threshold=self.threshold(limits, median(before)),
            ceiling=limits.ceiling,
            budget=budget,
        )
        if self.name == GROWTH:
            return change.model_copy(update={"difference": fmean(after) - fmean(before)})
        return as_a_tail(self.name, change, calls) if self.name in TAILS else change
