"""Words and curves for a case whose capacity was searched for."""

from typing import Any

from pydantic import BaseModel, FiniteFloat, ValidationError

from perfsuite.base.units import RATE, SECONDS, format_quantity
from perfsuite.results.comparison import CaseComparison
from perfsuite.results.names import CAPACITY, LOAD_CURVE
from perfsuite.results.records import CaseResult


class _Searched(BaseModel):
    """A result's details are free-form, and a plug-in may have used these names for its own."""

    rate: FiniteFloat
    within: dict[str, FiniteFloat]
    interval: tuple[FiniteFloat, FiniteFloat] | None
    launches: list[list[dict[str, FiniteFloat]]]

    @property
    def limits(self) -> str:
        each = (f"{name} of {format_quantity(n, SECONDS)}" for name, n in self.within.items())
        return "within a " + " and a ".join(each)


def capacity_line(result: CaseResult) -> str:
    if not (found := _searched(result)):
        return ""
    ends = " to ".join(format_quantity(each, RATE) for each in found.interval or ())
    return (
        f"it serves {format_quantity(found.rate, RATE)}{f' ({ends})' * bool(ends)} {found.limits}"
    )


def capacity_change(case: CaseComparison) -> list[str]:
    """Give a sentence if the capacity has changed."""
    change, found = case.metrics.get(CAPACITY), case.head and _searched(case.head)
    if not (change and found and change.verdict in ("regressed", "improved")):
        return []
    direction = "fewer" if change.ratio < 1 else "more"
    return [f"HEAD serves {abs(change.ratio - 1):.0%} {direction} requests {found.limits}"]


def load_curves(sides: dict[str, CaseResult]) -> list[dict[str, Any]]:
    """Give a chart for each limit, with each side's figure at every rate that it was offered."""
    searched = {name: found for name, result in sides.items() if (found := _searched(result))}
    limits = {name: n for found in searched.values() for name, n in found.within.items()}
    return [
        {
            "figure": figure,
            "limit": limit,
            "sides": [
                {"name": name, "capacity": found.rate, "points": _points(found, figure)}
                for name, found in searched.items()
            ],
        }
        for figure, limit in limits.items()
    ]


def _points(found: _Searched, figure: str) -> list[tuple[float, float]]:
    steps = (step for launch in found.launches for step in launch)
    return sorted((each["rate"], each[figure]) for each in steps if {"rate", figure} <= each.keys())


def _searched(result: CaseResult) -> _Searched | None:
    if not isinstance(stored := result.details.get(CAPACITY), dict):
        return None
    more = {"rate": result.figure(CAPACITY), "launches": result.details.get(LOAD_CURVE, [])}
    try:
        return _Searched.model_validate(stored | more)
    except ValidationError:
        return None
