"""Which candidates are out of a race, and which of them nothing beats."""

import math
from collections.abc import Sequence
from dataclasses import replace

from perfsuite.results.comparison import Change
from perfsuite.verdict.intervals import FEWEST_LAUNCHES, unpaired
from perfsuite.verdict.judge import ErrorBudget, judge


def is_clearly_behind(one: Change | None, leader: Change | None, budget: ErrorBudget) -> bool:
    """Judge two candidates by their ratios to the reference, for which None stands.

    They have not met, so the rules for stored runs apply: the gap must be beyond the noise of
    both, and too wide to be a streak of slow processes.
    """
    if (known := one or leader) is None or any(e and e.bound is None for e in (one, leader)):
        return False
    ahead, behind = (
        list(map(math.exp, (each and each.log_ratios) or [0] * FEWEST_LAUNCHES))
        for each in (leader, one)
    )
    change = judge(
        unpaired(ahead, behind),
        unit=known.unit,
        better=known.better,
        threshold=known.threshold or 0,
        budget=replace(budget, sequential=False),
    )
    return change.verdict == "regressed"


def is_unbeaten(costs: Sequence[float], rivals: Sequence[Sequence[float]]) -> bool:
    """Say whether no rival has costs that are all as low, and one that is lower."""
    return not any(
        each != costs and all(theirs <= own for theirs, own in zip(each, costs, strict=True))
        for each in rivals
    )
