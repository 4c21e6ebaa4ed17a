"""Two loaded sides take turns, call by call, until their ratio is precise enough."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from perfsuite.matrix.tables import Settings
from perfsuite.measuring.sampling import Warm, has_settled
from perfsuite.verdict.pairs import Pair, Turn, launch_ratio

# Takes the calls in a sample, and makes that sample on one side.
TakeTurn = Callable[[int], Turn]

# A turn starts on cold caches, so short calls are batched to this length.
_SHORTEST_TURN = 2e-3
# Nor may the batch make the slower side's turn longer than this.
_LONGEST_TURN = 0.25
_SHORTEST_LAUNCH = 0.15
_WINDOW_PAIRS = 2
_WINDOW_SECONDS = 0.05
_CHECK_GROWTH = 1.2


@dataclass(frozen=True)
class Goal:
    standard_error: float  # of this launch's log ratio
    seconds: float  # to spend on reaching it


class Turns:
    def __init__(self, base: TakeTurn, head: TakeTurn, chance: random.Random) -> None:
        self._base = base
        self._head = head
        self._chance = chance
        self._calls = 1

    def sample(
        self, estimates: Sequence[float], settings: Settings, goal: Goal
    ) -> tuple[list[Pair], Warm]:
        """Both sides make the same calls throughout, so state that grows with them grows alike."""
        pairs, warm = self._warm_up(estimates, settings.max_warmup)
        self._extend(pairs, fewest=math.ceil(settings.min_samples / 2), seconds=_SHORTEST_LAUNCH)
        while (
            launch_ratio(pairs).standard_error > goal.standard_error
            and self._spent(pairs) < goal.seconds
        ):
            self._extend(pairs, fewest=math.ceil(len(pairs) * _CHECK_GROWTH), seconds=0)
        return pairs, warm

    def _warm_up(self, latest: Sequence[float], limit: float) -> tuple[list[Pair], Warm]:
        """The windows that show both sides to be stable are kept, as the first samples."""
        previous: list[Pair] = []
        spent = 0.0
        while True:
            calls = max(
                1, min(math.ceil(_SHORTEST_TURN / min(latest)), int(_LONGEST_TURN / max(latest)))
            )
            if not 0.5 < calls / self._calls < 2:
                self._calls, previous = calls, []
            window: list[Pair] = []
            self._extend(window, fewest=_WINDOW_PAIRS, seconds=_WINDOW_SECONDS)
            spent += self._spent(window)
            latest = (median(b.wall for b, _ in window), median(h.wall for _, h in window))
            settled = bool(previous) and all(map(has_settled, _pace(previous), _pace(window)))
            if settled or spent >= 2 * limit:
                kept = previous + window if settled else window
                return kept, Warm(max(latest), settled, self._calls)
            previous = window

    def _extend(self, pairs: list[Pair], *, fewest: int, seconds: float) -> None:
        spent = self._spent(pairs)
        while len(pairs) < fewest or spent < seconds:
            if self._chance.random() < 0.5:
                base, head = self._base(self._calls), self._head(self._calls)
            else:
                head, base = self._head(self._calls), self._base(self._calls)
            pairs.append((base, head))
            spent += (base.wall + head.wall) * self._calls

    def _spent(self, pairs: list[Pair]) -> float:
        return sum(base.wall + head.wall for base, head in pairs) * self._calls


def _pace(pairs: list[Pair]) -> list[float]:
    return [median(turn.cpu or turn.wall for turn in side) for side in zip(*pairs, strict=True)]
