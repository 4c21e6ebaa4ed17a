"""Estimates of a log ratio, from independent trials, or from the launches of stored runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

FEWEST_LAUNCHES = 3
# Launches that agree exactly have met a coarse clock or counter, and have not shown certainty.
_SMALLEST_VARIANCE = 0.001**2


@cache
def t_value(degrees_of_freedom: float, tail: float) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(degrees_of_freedom, tail))


@dataclass(frozen=True)
class Estimate:
    centre: float  # ln(head / base)
    launches: int  # trials, if paired; else the launches of the side that has fewer
    standard_error: float = math.inf
    degrees_of_freedom: float = 1
    other_launches: int = 0  # of the side that has more, if it does

    def margin(self, tail: float) -> float:
        """Return the distance that the error exceeds, one way, with probability `tail`."""
        return t_value(self.degrees_of_freedom, tail) * self.standard_error

    @property
    def streak_chance(self) -> float:
        """Bound the chance that all of one side's processes were slow, and none of the other."""
        counts = self.launches, self.other_launches or self.launches
        return math.prod((count / sum(counts)) ** count for count in counts)


def paired(log_ratios: Sequence[float]) -> Estimate:
    """Estimate the change from one log ratio for each trial."""
    count = len(log_ratios)
    if count < FEWEST_LAUNCHES:
        return Estimate(fmean(log_ratios), count)
    return Estimate(fmean(log_ratios), count, math.sqrt(_variance(log_ratios) / count), count - 1)


def unpaired(base: Sequence[float], head: Sequence[float]) -> Estimate:
    """Make Welch's estimate, from one positive figure for each launch."""
    sides = [[math.log(value) for value in side] for side in (base, head)]
    centre = fmean(sides[1]) - fmean(sides[0])
    fewer, more = sorted(map(len, sides))
    if fewer < FEWEST_LAUNCHES:
        return Estimate(centre, fewer)
    parts = [_variance(side) / len(side) for side in sides]
    total = sum(parts)
    freedom = 1 / sum((p / total) ** 2 / (len(s) - 1) for p, s in zip(parts, sides, strict=True))
    # Welch's formula grants a short side the long side's certainty whenever the short side's few
    # launches happen to agree. This cap keeps the far tails honest.
    cap = (fewer - 1) * (1 + fewer / more)
    return Estimate(centre, fewer, math.sqrt(total), min(freedom, cap), more)


def _variance(logs: Sequence[float]) -> float:
    mean = fmean(logs)
    return max(_SMALLEST_VARIANCE, sum((each - mean) ** 2 for each in logs) / (len(logs) - 1))
