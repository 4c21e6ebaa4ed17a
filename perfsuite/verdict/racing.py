"""Which candidates are out of a race, and which of them nothing beats."""

import math
from collections.abc import Iterable, Sequence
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


def is_unbeaten(
    costs: Sequence[float], rivals: Iterable[Sequence[float]], thresholds: Sequence[float]
) -> bool:
    """Say whether no rival is as good in every cost, and better in one.

    Two costs count as equal unless they differ by the share that `thresholds` has for them.
    """

    def beats(rival: Sequence[float]) -> bool:
        differing = zip(rival, costs, thresholds, strict=True)
        return {a < b for a, b, share in differing if not math.isclose(a, b, rel_tol=share)} == {
            True
        }

    return not any(map(beats, rivals))
