"""Estimates of a log ratio, with process launches as the unit of evidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

FEWEST_LAUNCHES = 3


@dataclass(frozen=True)
class Estimate:
    centre: float  # ln(head / base)
    launches: int  # of the side that has fewer
    standard_error: float = math.inf
    degrees_of_freedom: float = 1

    def margin(self, tail: float) -> float:
        """The distance that the error exceeds, in one direction, with probability `tail`."""
        from scipy.special import stdtrit

        return -float(stdtrit(self.degrees_of_freedom, tail)) * self.standard_error


def paired(log_ratios: Sequence[float]) -> Estimate:
    """From one log ratio for each pair of launches."""
    count = len(log_ratios)
    if count < FEWEST_LAUNCHES:
        return Estimate(fmean(log_ratios), count)
    return Estimate(fmean(log_ratios), count, math.sqrt(variance(log_ratios) / count), count - 1)


def unpaired(base: Sequence[float], head: Sequence[float]) -> Estimate:
    """Welch's estimate, from one positive figure for each launch."""
    sides = [[math.log(value) for value in side] for side in (base, head)]
    centre = fmean(sides[1]) - fmean(sides[0])
    fewer = min(len(base), len(head))
    if fewer < FEWEST_LAUNCHES:
        return Estimate(centre, fewer)
    parts = [variance(side) / len(side) for side in sides]
    total = sum(parts)
    if total == 0:
        return Estimate(centre, fewer, 0)
    freedom = 1 / sum((p / total) ** 2 / (len(s) - 1) for p, s in zip(parts, sides, strict=True))
    # Welch's formula grants a short side the long side's certainty whenever the short side's few
    # launches happen to agree. This cap keeps the far tails honest.
    cap = (fewer - 1) * (1 + fewer / max(len(base), len(head)))
    return Estimate(centre, fewer, math.sqrt(total), min(freedom, cap))
