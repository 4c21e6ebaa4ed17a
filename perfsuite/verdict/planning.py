"""How to measure a case's next trial, from the variance and the costs that have been seen.

Calls average out the noise within a launch, and launches a process's own speed. Only more trials
give a t-interval the degrees of freedom that a far tail needs, and each may need new servers.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median_low

from perfsuite.verdict.intervals import FEWEST_LAUNCHES, t_value
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.stopping import MAX_TRIALS

_SMALLEST_OFFSET = 0.0015  # between processes; a few launches that agree do not show less
_MOST_IN_A_TRIAL = 4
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
    launch: float  # seconds, apart from its timings
    pair: float
    fewest_pairs: int
    most_pairs: int
    servers: float = 0  # this case's share of a trial's
    free_trials: int = 0  # for which other cases start servers anyway


@dataclass(frozen=True)
class Plan:
    """The cheapest way to a verdict."""

    trials: int  # that are still to come
    launches: int  # in each
    pairs: int  # in each of those
    standard_error: float  # that a launch must reach
    seconds: float


def plan(
    trials: Sequence[Sequence[Seen]], *, limit: float, budget: ErrorBudget, costs: Costs
) -> Plan:
    """Find the cheapest way to a verdict. `limit` is the threshold as a log ratio."""
    means = [fmean(each.worsening for each in trial) for trial in trials]
    done, centre, squares = len(trials), fmean(means), _squares(means)
    of_a_pair, of_a_process = _variances([each for trial in trials for each in trial])
    of_a_server = min(_variance_of_servers(trials), of_a_process - _SMALLEST_OFFSET**2)
    of_a_process -= of_a_server
    if abs(centre) > limit:
        distance, tail, fewest = abs(centre), budget.alarm_tail, budget.trials_to_confirm
    else:
        distance = min(limit, max(_NEAREST * limit, limit - centre))
        tail, fewest = budget.miss_tail, FEWEST_LAUNCHES

    def costed(total: int, launches: int, needed: float) -> Plan:
        pairs = min(costs.most_pairs, max(costs.fewest_pairs, math.ceil(needed)))
        seconds = (total - done) * launches * (costs.launch + pairs * costs.pair)
        seconds += costs.servers * max(0, total - max(done, costs.free_trials))
        return Plan(total - done, launches, pairs, math.sqrt(of_a_pair / (needed or 1)), seconds)

    plans, first = [], max(done + 1, fewest)
    counts = range(1, _MOST_IN_A_TRIAL + 1 if costs.servers else 2)
    for total, launches in itertools.product(range(first, MAX_TRIALS + 1), counts):
        allowed = (_AIM * distance / t_value(total - 1, tail(total))) ** 2 * total
        of_a_trial = (allowed * (total - 1) - squares) / (total - done)
        room = launches * (of_a_trial - of_a_server) - of_a_process
        if room * costs.most_pairs > of_a_pair:
            plans.append(costed(total, launches, of_a_pair / room))
    # Where no plan reaches a verdict, this gains the most precision for its time.
    thrifty = math.sqrt(of_a_pair * costs.launch / ((of_a_process + of_a_server) * costs.pair))
    launches = counts[-1] if of_a_server < of_a_process else 1
    hopeless = costed(max(first, MAX_TRIALS), launches, thrifty)
    return min(plans, key=lambda each: each.seconds, default=hopeless)


def _squares(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((each - mean) ** 2 for each in values)


def _variance_of_servers(trials: Sequence[Sequence[Seen]]) -> float:
    """Estimate the variance between trials, which more launches in a trial do not average out."""
    groups = [[each.worsening for each in trial] for trial in trials]
    repeats = sum(len(each) - 1 for each in groups)
    if min(repeats, len(groups)) < FEWEST_LAUNCHES:
        return 0
    within = sum(map(_squares, groups)) / repeats
    between = _squares(list(map(fmean, groups))) / (len(groups) - 1)
    return max(0, between - within * fmean(1 / len(each) for each in groups))


def _variances(seen: Sequence[Seen]) -> tuple[float, float]:
    """Estimate the variance of one pair of timings, and the variance between processes."""
    known = [each for each in seen if math.isfinite(each.standard_error)]
    of_a_pair = median_low([each.standard_error**2 * each.pairs for each in known] or [0])
    within = fmean([each.standard_error**2 for each in known] or [0])
    if len(seen) < FEWEST_LAUNCHES:
        return of_a_pair, _SMALLEST_OFFSET**2
    between = _squares([each.worsening for each in seen]) / (len(seen) - 1)
    if between < within:  # as with a stall that comes at fixed intervals
        of_a_pair *= max(_LEAST_NOISE, between / within)
    return of_a_pair, max(_SMALLEST_OFFSET**2, between - within)
