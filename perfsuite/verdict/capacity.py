"""The search for the highest rate of arrivals at which limits on the calls' times hold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from perfsuite.results.names import STATISTICS
from perfsuite.results.records import summarise
from perfsuite.verdict import queueing
from perfsuite.verdict.intervals import FEWEST_LAUNCHES, paired

Times = Mapping[str, Sequence[float]]  # the seconds of each call, by metric

NEAR, ROUGH = 1.1, 1.4  # A search ends with two rates that are this many times apart.
_LONGEST_STEP = 2.0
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
    """Closes in on a rate that holds and one that does not, and interpolates between them.

    Every new rate lies between those two, so noisy steps can never contradict each other.
    """

    def __init__(self, start: float, *, width: float, lowest: float, highest: float) -> None:
        self._width, self._lowest, self._highest = width, lowest, highest
        self._start = self._in_range(start)
        self._steps = 0
        self.held: Step | None = None
        self.missed: Step | None = None

    def add(self, step: Step) -> None:
        self._steps += 1
        if step.slack >= 0:
            self.held = step
        else:
            self.missed = step

    @property
    def next_rate(self) -> float | None:
        """Give None once it has ended, which may be at an end of its range."""
        held, missed = self.held, self.missed
        if held and missed:
            if missed.rate <= _ROUNDING * self._width * held.rate:
                return None
            # Stay far enough from both for the step to end the search, if the guess is right.
            low, high = sorted([held.rate * self._width, missed.rate / self._width])
            return min(high, max(low, self.capacity))
        factor = min(_LONGEST_STEP, self._width**self._steps)
        if only := held or missed:
            rate = self._in_range(only.rate * factor if held else only.rate / factor)
            return None if rate == only.rate else rate
        return self._start

    @property
    def capacity(self) -> float:
        assert self.held is not None
        assert self.missed is not None
        share = self.held.slack / (self.held.slack - self.missed.slack)
        return self.held.rate + share * (self.missed.rate - self.held.rate)

    def _in_range(self, rate: float) -> float:
        return min(self._highest, max(self._lowest, rate))


def interval(capacities: Sequence[float]) -> tuple[float, float] | None:
    """Give the 95% interval of the launches' capacities, each of which had other arrivals."""
    if len(capacities) < FEWEST_LAUNCHES:
        return None
    estimate = paired(list(map(math.log, capacities)))
    margin = estimate.margin(_TAIL)
    return math.exp(estimate.centre - margin), math.exp(estimate.centre + margin)
