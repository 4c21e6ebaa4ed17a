"""Budgets: absolute limits on a case's figures."""

from collections.abc import Mapping

from perfsuite.base.metrics import FIGURES, more_is_better
from perfsuite.base.units import format_quantity
from perfsuite.results.records import Metric


def broken_budgets(metrics: Mapping[str, Metric], budget: Mapping[str, float]) -> list[str]:
    """A sentence for each limit that is not met. What was not measured does not meet it."""
    broken = []
    for figure, limit in budget.items():
        name, statistic = FIGURES[figure]
        value = metrics[name].statistic(statistic) if name in metrics else None
        if value is None:
            broken.append(f"{figure} has a budget but was not measured")
            continue
        unit = metrics[name].unit
        if value < limit if more_is_better(unit) else value > limit:
            side = "under" if value < limit else "over"
            seen, allowed = (format_quantity(number, unit, digits=4) for number in (value, limit))
            broken.append(f"{figure} is {seen}, {side} its budget of {allowed}")
    return broken
