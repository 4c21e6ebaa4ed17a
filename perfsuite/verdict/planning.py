"""How to sample a case's next launch, from the variance and the costs that have been seen.

Calls average out the noise within a launch. Only more launches average out a process's own speed,
and give a t-interval the degrees of freedom that a far tail needs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from perfsuite.verdict.intervals import FEWEST_LAUNCHES, t_value
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.stopping import MAX_LAUNCHES

_SMALLEST_OFFSET = 0.0015  # between processes; a few launches that agree do not show less
_AIM = 0.8  # of the distance to a verdict, as the estimate may yet move the wrong way
_NEAREST = 0.4  # of the threshold; an estimate that is nearer to it will probably move away
_LEAST_NOISE = 0.25  # of what the calls show, where launches agree better than that


@dataclass(frozen=True)
class Seen:
    """One metric in one launch."""

    worsening: float  # a log ratio
    standard_error: float
    pairs: int


@dataclass(frozen=True)
class Costs:
    launch: float  # seconds, apart from its samples
    pair: float
    fewest_pairs: int
    most_pairs: int


@dataclass(frozen=True)
class Plan:
    """The cheapest way to a verdict."""

    launches: int  # that are still to come
    pairs: int  # in each
    standard_error: float  # that each must reach
    seconds: float


def plan(
    seen: Sequence[Seen], *, limit: float, budget: ErrorBudget, costs: Costs, fewest_launches: int
) -> Plan:
    """`limit` is the threshold as a log ratio. `fewest_launches` are needed for `unchanged`."""
    done, centre = len(seen), fmean(each.worsening for each in seen)
    squares = sum((each.worsening - centre) ** 2 for each in seen)
    of_a_pair, of_a_process = _variances(seen, squares)
    if abs(centre) > limit:
        distance, tail, fewest = abs(centre), budget.alarm_tail, budget.launches_to_confirm
    else:
        distance = limit * min(1, max(_NEAREST, 1 - centre / limit))
        tail, fewest = budget.miss_tail, fewest_launches

    def with_pairs(launches: int, needed: float) -> Plan:
        pairs = min(costs.most_pairs, max(costs.fewest_pairs, math.ceil(needed)))
        seconds = (launches - done) * (costs.launch + pairs * costs.pair)
        return Plan(launches - done, pairs, math.sqrt(of_a_pair / (needed or 1)), seconds)

    plans, first = [], max(done + 1, fewest, FEWEST_LAUNCHES)
    for launches in range(first, MAX_LAUNCHES + 1):
        allowed = (_AIM * distance / t_value(launches - 1, tail(launches))) ** 2 * launches
        room = (allowed * (launches - 1) - squares) / (launches - done) - of_a_process
        if room * costs.most_pairs > of_a_pair:
            plans.append(with_pairs(launches, of_a_pair / room))
    # Where no plan reaches a verdict, this gains the most precision for its time.
    thrifty = math.sqrt(of_a_pair * costs.launch / (of_a_process * costs.pair))
    hopeless = with_pairs(max(first, MAX_LAUNCHES), thrifty)
    return min(plans, key=lambda each: each.seconds, default=hopeless)


def _variances(seen: Sequence[Seen], squares: float) -> tuple[float, float]:
    """Of one pair of calls, and between processes."""
    known = [each for each in seen if math.isfinite(each.standard_error)]
    of_a_pair = median([each.standard_error**2 * each.pairs for each in known] or [0])
    within = fmean([each.standard_error**2 for each in known] or [0])
    if len(seen) < FEWEST_LAUNCHES:
        return of_a_pair, _SMALLEST_OFFSET**2
    between = squares / (len(seen) - 1)
    if between < within:  # as with a stall that comes at fixed intervals
        of_a_pair *= max(_LEAST_NOISE, between / within)
    return of_a_pair, max(_SMALLEST_OFFSET**2, between - within)
