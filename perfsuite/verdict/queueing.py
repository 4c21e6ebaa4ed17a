"""Whether a queue keeps growing, judged from calls that arrive at an even pace.

Random arrivals cannot tell 95% of capacity from 105% in less than thousands of calls, as their own
number varies by more than that. Even ones build up a queue only if the calls are too slow.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean, median

_BLOCKS = 9  # The first is left out, as an empty queue fills to its usual length in it.
FEWEST_CALLS = 2 * _BLOCKS
_LEAST_GROWTH = 0.01  # seconds of waiting that are added in each second
_STEADY = 0.25  # of the typical block's growth, which every block must show


def capacity_below(
    rate: float, run: Callable[[int], Sequence[float]], calls: int, most_calls: int
) -> float | None:
    """Return the calls a second that are served, if that is clearly less than `rate`.

    `run` times so many calls, from an empty queue. A queue must grow steadily in two runs in a
    row, and calls must take longer in the second, which is twice as long. So no single stall or
    busy spell counts, and nor do calls that are long beside the run.
    """
    earlier: Sequence[float] = ()  # the latest run, if its queue grew
    while True:
        growth = growth_by_block(seconds := run(calls), rate)
        if fmean(growth) < _LEAST_GROWTH:
            return None
        grows = min(growth) > max(_LEAST_GROWTH, _STEADY * median(growth))
        if grows and earlier:
            expected = fmean(growth) * (len(seconds) - len(earlier)) / rate / 2
            if fmean(seconds) - fmean(earlier) > _STEADY * expected:
                return rate / (1 + fmean(growth))
        if 2 * calls > most_calls and (earlier or not grows):
            return None
        earlier, calls = seconds if grows else (), 2 * calls


def growth_by_block(seconds: Sequence[float], rate: float) -> list[float]:
    """Follow each block's least lag, which is as short as ever once a stall is worked off.

    A lag is from the nth arrival to the nth end, so the order of serving does not matter.
    """
    ends = sorted(number / rate + each for number, each in enumerate(seconds))
    lags, size = [end - number / rate for number, end in enumerate(ends)], len(ends) // _BLOCKS
    floors = [min(lags[n * size : (n + 1) * size]) for n in range(1, _BLOCKS)]
    return [(later - earlier) * rate / size for earlier, later in pairwise(floors)]
