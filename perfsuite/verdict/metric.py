"""The one place where a metric is judged: for live comparisons, results files and history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from statistics import fmean, median
from typing import Any, Self

from perfsuite.base.units import BYTES
from perfsuite.results.comparison import Change
from perfsuite.results.migrate import unsaid_rules
from perfsuite.verdict.intervals import FEWEST_LAUNCHES, paired, unpaired
from perfsuite.verdict.judge import ErrorBudget, judge
from perfsuite.verdict.waivers import cost_of

# A metric with a threshold of its own is a noisy one, whose ceiling is this many times that.
_CEILING_OF_A_NOISY_METRIC = 3


@dataclass(frozen=True)
class _Stored:
    """Values that are declared or set before a run, and that its results then store."""

    @classmethod
    def of(cls, source: object) -> Self:
        return cls(*(getattr(source, key.name) for key in fields(cls)))

    def as_stored_in(self, record: object) -> Self:
        """Take the values that a stored record gives, and keep these for any that it does not."""
        stored = {key.name: getattr(record, key.name, None) for key in fields(self)}
        return replace(self, **{key: value for key, value in stored.items() if value is not None})


@dataclass(frozen=True)
class Thresholds(_Stored):
    """A case's limits, which hold for all of its metrics."""

    threshold: float
    memory_floor: float
    ceiling: float


@dataclass(frozen=True)
class Rules(_Stored):
    """A metric's own rules, as `sdk.Metric` describes them. Another tool's has only a unit."""

    unit: str
    better: str | None = None
    floor: float = 0
    threshold: float = 0
    compared_by: str = "ratio"
    fewest_calls: int = 0
    may_be_unknown: bool = False
    least_change: float = 0
    follows: str | None = None
    includes_load: bool = False

    @classmethod
    def stored(cls, name: str, metric: Any) -> "Rules":
        return cls(metric.unit, **unsaid_rules(name)).as_stored_in(metric)

    def with_floor(self, figure: float) -> float:
        """Give the figure as it goes into a ratio. A shift by the floor keeps differences."""
        return figure + self.floor if self.compared_by == "difference" else max(figure, self.floor)

    def smallest_change(self, limits: Thresholds, base: float) -> float:
        """Give the smallest change that counts, as a share of the base's figure `base`."""
        least = limits.memory_floor if self.unit == BYTES else self.least_change
        least = self.floor if self.compared_by == "difference" else least
        return max(limits.threshold, self.threshold, least / base)


def judge_metric(
    rules: Rules,
    before: Sequence[float],
    after: Sequence[float],
    limits: Thresholds,
    budget: ErrorBudget,
    calls: int,
    log_ratios: list[float] | None = None,
) -> Change:
    """Judge the base's figures and HEAD's, of which each launch gives one.

    `calls` is the fewest calls that any launch has timed. Where the sides were measured in pairs,
    `log_ratios` has one from each trial.
    """
    before, after = (list(map(rules.with_floor, side)) for side in (before, after))
    threshold = rules.smallest_change(limits, median(before))
    change = judge(
        paired(log_ratios) if log_ratios else unpaired(before, after),
        unit=rules.unit,
        better=rules.better,
        threshold=threshold,
        ceiling=max(
            limits.ceiling, _CEILING_OF_A_NOISY_METRIC * threshold if rules.threshold else 0
        ),
        budget=budget,
    )
    more: dict[str, object] = {"log_ratios": log_ratios} if log_ratios else {}
    if rules.compared_by == "difference":
        more["difference"] = fmean(after) - fmean(before)
    if calls < rules.fewest_calls:
        more |= {"verdict": "inconclusive", **dict.fromkeys(("low", "high", "bound"))}
    return change.model_copy(update=more)


def is_too_rare_to_judge(rules: Rules, change: Change, had: int, of: int) -> bool:
    """Say whether a figure that may be unknown came too seldom for an interval, and looks well."""
    return rules.may_be_unknown and had < min(of, FEWEST_LAUNCHES) and not change.is_past_threshold


def with_explanations(
    changes: Mapping[str, Change], rules: Mapping[str, Rules], bases: Mapping[str, float]
) -> dict[str, Change]:
    """Mark each change that the metric which it follows accounts for. `bases` are the figures."""
    marked = dict(changes)
    for name, change in changes.items():
        leader = rules[name].follows
        leading = [each.worsening for k, each in changes.items() if cost_of(k) == leader]
        if not (leader and leading and change.fails and leader in bases):
            continue
        added, base = bases[leader] * max(leading), rules[name].with_floor(bases[name])
        # A start has one call in it. Any other figure grows with the calls, as CPU time does on
        # all of its threads.
        calls = 1 if rules[name].includes_load else max(1, base / bases[leader])
        accounted = (1 + calls * added / base) * (1 + (change.threshold or 0))
        # One peak is part of the other, so it cannot pass what is accepted of that.
        if change.unit == BYTES or (added > 0 and change.ratio <= accounted):
            marked[name] = change.model_copy(update={"explained_by": leader})
    return marked


def lacking_calls(metrics: Mapping[str, Rules], calls: int) -> dict[str, str]:
    """Give a sentence for each metric that so few calls cannot support."""
    return {
        name: f"{name} needs {rules.fewest_calls} calls in a launch, and had {calls}"
        for name, rules in metrics.items()
        if calls < rules.fewest_calls
    }
