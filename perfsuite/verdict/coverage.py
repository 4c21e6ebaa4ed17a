"""What a case must have gone through before it passes, so that a rare fault has had its chance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from perfsuite.verdict.intervals import FEWEST_LAUNCHES
from perfsuite.verdict.pairs import Round, launch_ratio

LONG_LAUNCH_CALLS = 300  # show a fault of one call in a hundred 95% of the time
_MOST_LAUNCHES = 20  # show a fault of one process in five 99% of the time
_CALLS_OF_A_LAUNCH = 10
_TIME_FOR_LAUNCHES = 10  # times `min_time`
_CLEARLY = 3  # standard errors


def launches_to_pass(call: float, min_time: float) -> int:
    """Count the launches that a pass needs: as many as `min_time` has `call` seconds for."""
    fitting = round(min_time / (_CALLS_OF_A_LAUNCH * call)) if call else _MOST_LAUNCHES
    return min(_MOST_LAUNCHES, max(FEWEST_LAUNCHES, fitting))


def seconds_for_launches(min_time: float) -> float:
    """Return how long to look for a slow process, so that slow loading cannot drag it out."""
    return _TIME_FOR_LAUNCHES * min_time


@dataclass(frozen=True)
class LongLaunch:
    """A launch that is long enough for a stall or a leak to show."""

    min_time: float  # a side; a case with slow calls makes fewer of them
    # A launch whose typical call is clearly slower by this log ratio need not go on.
    enough_to_fail: float = math.inf

    def is_met_by(self, rounds: Sequence[Round], calls: int) -> bool:
        """Say whether the rounds make a long launch. Each timing has `calls` calls."""
        # Time that other processes took would let a busy machine end it after fewer calls.
        seconds = calls * sum(turn.own_seconds for each in rounds for turn in each) / len(rounds[0])
        return calls * len(rounds) >= LONG_LAUNCH_CALLS or seconds >= self.min_time

    def goes_on(self, rounds: Sequence[Round], calls: int) -> bool:
        if self.is_met_by(rounds, calls):
            return False
        ratio = launch_ratio(rounds)
        return ratio.typical - _CLEARLY * ratio.typical_error <= self.enough_to_fail
