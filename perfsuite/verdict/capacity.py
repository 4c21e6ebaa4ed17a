"""The search for the highest rate of arrivals at which limits on the calls' times hold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, geometric_mean, median

from perfsuite.results.names import STATISTICS
from perfsuite.results.records import summarise
from perfsuite.verdict import queueing
from perfsuite.verdict.intervals import FEWEST_LAUNCHES, paired

Times = Mapping[str, Sequence[float]]  # the seconds of each call, by metric

NEAR, ROUGH = 1.1, 1.4  # A search ends with two rates that are this many times apart.
_LONGEST_STEP = 2.0
# These are log ratios of two sides' capacities, and the standard errors that make one clear.
_FAR_APART, _LEAST_GAP, _CLEARLY = 0.4, 0.025, 2
_ROUNDING = 1.001
# A queue may add this many seconds of waiting in each second, as random arrivals do by chance.
_MOST_GROWTH = 0.02
# Near its limit, a queue's slack falls about this many times as quickly as its growth rises.
_SLACK_OF_GROWTH = 10
_HOPELESS = 1.5  # times a limit
_TAIL = 0.025  # on each side of the interval


def metric_and_statistic(figure: str) -> tuple[str, str]:
    name, _, statistic = figure.rpartition("_")
    return (name, statistic) if statistic in STATISTICS else (figure, "median")


def figures_of(times: Times, limits: Mapping[str, float], planned: int = 0) -> dict[str, float]:
    """Give the limited figures. The calls that `planned` has still to come count as instant."""
    named = {figure: metric_and_statistic(figure) for figure in limits}
    to_come = [0.0] * (planned - len(times["latency"]))
    summaries = {name: summarise([times.get(name, ()), to_come]) for name, _ in named.values()}
    # Calls that have all failed give no time for their tokens.
    return {
        k: summaries[name][statistic] for k, (name, statistic) in named.items() if summaries[name]
    }


def is_hopeless(times: Times, limits: Mapping[str, float], planned: int) -> bool:
    """Say whether a limit will be missed by far, whatever the remaining calls take."""
    return any(n > _HOPELESS * limits[k] for k, n in figures_of(times, limits, planned).items())


@dataclass(frozen=True)
class Step:
    """What one rate has shown."""

    rate: float
    figures: Mapping[str, float]
    slack: float  # 0 where the tightest limit is just met, and down to -1 where it is missed

    @property
    def holds(self) -> bool:
        return self.slack >= 0

    @classmethod
    def of(cls, rate: float, times: Times, limits: Mapping[str, float], *, broke: bool) -> "Step":
        """Judge the calls. A step `broke` if a call failed, or if it was ended as hopeless.

        A queue's times go as 1 / (what it can serve - the rate). So a limit over its figure is
        nearly linear in the rate, and can be interpolated. However loose the limits are, a rate
        at which the queue keeps growing does not hold, as a longer step would miss them.
        """
        figures = figures_of(times, limits)
        slacks = [limits[name] / figure - 1 for name, figure in figures.items() if figure]
        if len(seconds := times["latency"]) >= queueing.FEWEST_CALLS:
            growth = fmean(queueing.growth_by_block(seconds, rate))
            if growth > _MOST_GROWTH or min(slacks, default=1) > 1:
                slacks.append(_SLACK_OF_GROWTH * (_MOST_GROWTH - growth))
        slack = min(slacks, default=1)
        return cls(rate, figures, max(-1, min(slack, 1 / _HOPELESS - 1) if broke else slack))


class Search:
    """Closes in on the rate at which one side's slack turns negative.

    Noise can make a rate hold above one that did not. So the capacity is the length of all the
    stretches that hold, which changes only a little when any step's slack does.
    """

    def __init__(self, start: float, *, width: float, lowest: float, highest: float) -> None:
        self.start, self._width, self._lowest, self._highest = start, width, lowest, highest
        self.steps: list[Step] = []  # by rate

    def add(self, step: Step) -> None:
        self.steps = sorted([*self.steps, step], key=lambda each: each.rate)

    @property
    def has_held(self) -> bool:
        return any(each.holds for each in self.steps)

    @property
    def has_missed(self) -> bool:
        return not all(each.holds for each in self.steps)

    @property
    def next_rate(self) -> float | None:
        """Give None once it has ended, which may be at an end of its range."""
        if not self.steps:
            return min(self._highest, max(self._lowest, self.start))
        factor = min(_LONGEST_STEP, self._width ** max(1, len(self.steps) - 1))
        lowest, highest = self.steps[0].rate, self.steps[-1].rate
        if not self.has_missed:
            return min(self._highest, highest * factor) if highest < self._highest else None
        if not self.has_held:
            return max(self._lowest, lowest / factor) if lowest > self._lowest else None
        for low, high in pairwise(self.steps):
            if low.holds != high.holds and high.rate > _ROUNDING * self._width * low.rate:
                # Stay far enough from both for the step to end the search, if the guess is right.
                first, last = sorted([low.rate * self._width, high.rate / self._width])
                return min(last, max(first, low.rate + _length_held(low, high)))
        return None

    @property
    def capacity(self) -> float:
        return self.steps[0].rate + sum(_length_held(*each) for each in pairwise(self.steps))


def _length_held(low: Step, high: Step) -> float:
    if low.holds == high.holds:
        return (high.rate - low.rate) * low.holds
    return (high.rate - low.rate) * max(low.slack, high.slack) / abs(low.slack - high.slack)


def starts_for(found: Sequence[Sequence[float]]) -> list[float]:
    """Give each side's first rate, from the capacities that each has had so far.

    The ratio is most exact where both sides are equally near their limits at every step. So they
    start at one rate, until it is clear how far apart they are. Following every chance difference
    would make later launches repeat it.
    """
    launches = list(zip(*found, strict=True))
    level = median(map(geometric_mean, launches))
    gap = paired([math.log(each[-1] / each[0]) for each in launches])
    is_clear = abs(gap.centre) > min(_FAR_APART, max(_LEAST_GAP, _CLEARLY * gap.standard_error))
    half = math.exp(gap.centre / 2) if is_clear else 1
    return [level / half, level * half][: len(found)]


def next_rates(searches: Sequence[Search]) -> list[float]:
    """Give every side the next step that any of them wants, scaled by where each has started.

    A slow spell of the machine decides a tail. It cancels only between sides that meet the same
    burst at the same moment, and one that went on alone would soon have another spell's figure.
    """
    for wanting in searches:
        if rate := wanting.next_rate:
            return [rate * (each.start / wanting.start) for each in searches]
    return []


def interval(capacities: Sequence[float]) -> tuple[float, float] | None:
    """Give the 95% interval of the launches' capacities, each of which had other arrivals."""
    if len(capacities) < FEWEST_LAUNCHES:
        return None
    estimate = paired(list(map(math.log, capacities)))
    margin = estimate.margin(_TAIL)
    return math.exp(estimate.centre - margin), math.exp(estimate.centre + margin)
