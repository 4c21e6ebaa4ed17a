"""Whether a queue keeps growing, judged from calls that arrive at an even pace.

Random arrivals cannot tell 95% of capacity from 105% in less than thousands of calls, as their own
number varies by more than that. Even ones build up a queue only if the calls are too slow.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median

_BLOCKS = 8
FEWEST_CALLS = 2 * _BLOCKS
_LEAST_GROWTH = 0.01  # seconds of waiting that are added in each second
_STEADY = 0.25  # of the typical block's growth, which every block must show


def capacity_below(
    rate: float, run: Callable[[int], Sequence[float]], calls: int, most_calls: int
) -> float | None:
    """Return the calls a second that are served, if that is clearly less than `rate`.

    `run` times so many calls, from an empty queue. A queue must grow steadily in two runs in a
    row, of which each is twice as long as the one before, so no single stall or busy spell counts.
    """
    grew = False
    while True:
        growth = _growth(run(calls), rate)
        if sum(growth) < _LEAST_GROWTH * len(growth):
            return None
        grows = min(growth) > max(_LEAST_GROWTH, _STEADY * median(growth))
        if grows and grew:
            return rate / (1 + median(growth))
        if not grows and 2 * calls > most_calls:
            return None
        grew, calls = grows, 2 * calls


def _growth(seconds: Sequence[float], rate: float) -> list[float]:
    """Follow each block's quickest call, which is as quick as ever once a stall is worked off."""
    size = len(seconds) // _BLOCKS
    floors = [min(seconds[n * size : (n + 1) * size]) for n in range(_BLOCKS)]
    return [(later - earlier) * rate / size for earlier, later in pairwise(floors)]
