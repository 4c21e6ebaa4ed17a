"""The timing loop, for one side or two. It sees time only through timers, which tests replace."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from statistics import median

from perfsuite.verdict.pairs import Round
from perfsuite.verdict.stopping import AtLeast, SamplingRule
from perfsuite.worker.messages import Timing

# Takes the calls in each timing and the number of timings, and makes them on one side.
Timer = Callable[[int, int], list[Timing]]

# Reading the clock costs under a microsecond: less than 0.1% of a timing this long.
_SHORTEST_TIMING = 0.5e-3
_SHORTEST_TURN = 2e-3  # of two sides, as a turn starts on cold caches
_MOST_CALLS = 100_000
# Requests stay short, so that `timeout` in effect limits one call.
_REQUEST_SECONDS = 0.25
_MOST_TIMINGS = 250  # in a reply, whose size would otherwise show in the worker's peak memory
_MOST_TIMINGS_OF_A_CYCLE = 2500  # so that the parent's memory does not follow a dataset's size
_STRETCH_SECONDS = 0.075
_STRETCH_TIMINGS = 3
_SLOW_CALL = 1.0  # it averages out its own noise, and fills a stretch alone
# Warm-up is over once a stretch is no faster than the one before it by more than this.
_SETTLED = 0.03
# malloc may ask the kernel for a call's buffers anew in any of the first dozen calls or so, and
# keep them from then on. Those calls can agree with one another, and take twice as long.
_CALLS_FOR_THE_HEAP = 16
_SECONDS_OF_A_FAULT = 1e-6  # roughly
_CHEAPEST_TIMING = 20e-6  # what keeping and sending one costs
_INSTANT = 1e-9


class Sampler:
    """Takes one launch's timings, and keeps those that count in `rounds`.

    Two sides take turns in random order. They always make the same calls, so they stay alike.
    """

    def __init__(
        self,
        timers: Sequence[Timer],
        first: Sequence[Round],
        chance: random.Random | None = None,
        at_once: Callable[[int], Round | None] = lambda calls: None,
        drops: Callable[[Sequence[Round], float], bool] = lambda rounds, seconds: False,
        calls: int | None = None,
    ) -> None:
        """Start from the `first` calls. `at_once` times all sides together, if it can.

        `drops` says whether the latest rounds must be taken again. `calls` fixes the calls in
        a timing, for a driver that times in a way of its own, so `first` then does not count.
        """
        self._at_once, self._drops = at_once, drops
        self._timers = timers
        self._is_paired = len(timers) > 1
        self._chance = chance or random.Random()
        self._latest = _medians(first[-1:])
        self.calls = calls or 1  # in each timing
        self._is_sized = bool(calls)
        self.rounds = [] if calls else list(first)
        self.was_warm = False  # already, when warm-up began
        self.seconds_for_the_heap = 0.0  # of early calls with page faults, which may be left out
        self.calls_per_cycle = 1
        self._calls_made = len(first)

    @property
    def keeps_faulting(self) -> bool:
        return sum(map(_is_faulting, self.rounds)) > len(self.rounds) / 2

    def skip_warm_up(self, calls: int) -> None:
        """Skip warm-up, as an earlier launch with batches of `calls` was warm at once."""
        self.calls = self.calls if self._is_sized else calls
        self.rounds, self.was_warm = [], True

    def warm_up(self, limit: float) -> bool:
        """Call until no side gets faster, for up to `limit` seconds each. Say if it settled."""
        previous: list[Round] = []
        spent, stretches = 0.0, 0
        while True:
            stretches += 1
            calls = self.calls if self._is_sized else self._batch_size()
            if not (is_alike := 0.5 < calls / self.calls < 2):
                self.calls = calls
            fewest = 1 if max(self._latest) > _SLOW_CALL else _STRETCH_TIMINGS / len(self._timers)
            self.rounds = []
            stretch = self.sample(AtLeast(math.ceil(fewest), _STRETCH_SECONDS))
            spent += self.seconds(stretch)
            settled = bool(previous) and all(map(_has_settled, _pace(previous), _pace(stretch)))
            if settled or spent >= limit * len(self._timers):
                # What is left of warm-up cancels in a ratio, and would stay in a time.
                kept = previous + stretch if settled and is_alike else stretch
                self.rounds = kept if self._is_paired else []
                self.was_warm = settled and stretches == 2
                return settled
            previous = stretch

    def sample(self, rule: SamplingRule) -> list[Round]:
        while wanted := rule.rounds_wanted(self.rounds, self.seconds(self.rounds)):
            fitting = int(_REQUEST_SECONDS / self._cost(self._latest))
            taken = self._take(max(1, min(wanted, fitting, _MOST_TIMINGS)))
            taken = list(itertools.filterfalse(self._is_early_fault, taken))
            if not taken or self._drops(taken, self.seconds(taken)):
                continue
            self._latest = _medians(taken)
            self.rounds += taken
        return self.rounds

    def _is_early_fault(self, taken: Round) -> bool:
        """Count the next round, and say whether it was spent on growing the heap."""
        self._calls_made += self.calls
        is_early = self._calls_made <= _CALLS_FOR_THE_HEAP and self.seconds_for_the_heap > 0
        if is_early and _is_faulting(taken):
            self.seconds_for_the_heap -= self.seconds([taken])
            return True
        return False

    def _take(self, count: int) -> list[Round]:
        each = 1 if self._is_paired else count
        rounds: list[Round] = []
        while len(rounds) < count:
            if together := self._at_once(self.calls):
                rounds.append(together)
                continue
            order = self._chance.sample(range(len(self._timers)), len(self._timers))
            turns = {side: self._timers[side](self.calls, each) for side in order}
            rounds += zip(*(turns[side] for side in sorted(turns)), strict=True)
        return rounds

    def _batch_size(self) -> int:
        shortest = _SHORTEST_TURN if self._is_paired else _SHORTEST_TIMING
        long_enough = math.ceil(
            max(shortest / min(self._latest), self.calls_per_cycle / _MOST_TIMINGS_OF_A_CYCLE)
        )
        return max(1, min(long_enough, int(_REQUEST_SECONDS / max(self._latest)), _MOST_CALLS))

    def seconds(self, rounds: Sequence[Round]) -> float:
        return sum(self._cost([turn.seconds for turn in each]) for each in rounds)

    def _cost(self, walls: Sequence[float]) -> float:
        """Estimate a round's seconds, which have a floor however short the calls are."""
        return max(sum(walls) * self.calls, _SHORTEST_TURN if self._is_paired else _CHEAPEST_TIMING)


def _is_faulting(taken: Round) -> bool:
    return any(turn.faults * _SECONDS_OF_A_FAULT > _SETTLED * turn.seconds for turn in taken)


def _has_settled(previous: float, latest: float) -> bool:
    return latest > previous * (1 - _SETTLED)


def _medians(rounds: Sequence[Round]) -> list[float]:
    return [
        max(_INSTANT, median(turn.seconds for turn in side)) for side in zip(*rounds, strict=True)
    ]


def _pace(rounds: Sequence[Round]) -> list[float]:
    return [median(turn.cpu or turn.wall for turn in side) for side in zip(*rounds, strict=True)]
