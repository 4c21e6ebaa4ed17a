"""When to stop taking timings within a launch, and when to stop adding trials."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from perfsuite.results.comparison import Change
from perfsuite.verdict.intervals import FEWEST_LAUNCHES
from perfsuite.verdict.judge import ErrorBudget, case_verdict
from perfsuite.verdict.pairs import Round, launch_ratio

# Past this, the change is so near the threshold that more trials are unlikely to settle it.
MAX_TRIALS = 40
_CHECK_GROWTH = 0.2


class SamplingRule(Protocol):
    def rounds_wanted(self, rounds: Sequence[Round], seconds: float) -> int:
        """Say how many more rounds to take, after `seconds` of them so far. 0 stops."""


@dataclass(frozen=True)
class AtLeast:
    rounds: int
    seconds: float = 0

    def rounds_wanted(self, rounds: Sequence[Round], seconds: float) -> int:
        if seconds >= self.seconds:
            return max(0, self.rounds - len(rounds))
        for_time = math.ceil(len(rounds) * (self.seconds / seconds - 1)) if seconds else 1
        return max(1, for_time, self.rounds - len(rounds))


@dataclass(frozen=True)
class UntilPrecise:
    """Stops a launch of two sides once its ratio is precise enough, or its time is spent."""

    fewest: AtLeast
    standard_error: float  # of the launch's log ratio
    seconds: float  # to spend on reaching it
    of_total: bool = True  # or of a typical call alone
    part: Callable[[Sequence[Round]], Sequence[Round]] = list  # of the calls, which it is about

    def rounds_wanted(self, rounds: Sequence[Round], seconds: float) -> int:
        if wanted := self.fewest.rounds_wanted(rounds, seconds):
            return wanted
        if seconds >= self.seconds:
            return 0
        ratio = launch_ratio(self.part(rounds) or rounds)
        error = ratio.standard_error if self.of_total else ratio.typical_error
        return 0 if error <= self.standard_error else _a_few_more(rounds)


@dataclass(frozen=True)
class While:
    goes_on: Callable[[Sequence[Round]], bool]
    seconds: float  # at most

    def rounds_wanted(self, rounds: Sequence[Round], seconds: float) -> int:
        return _a_few_more(rounds) if seconds < self.seconds and self.goes_on(rounds) else 0


def _a_few_more(rounds: Sequence[Round]) -> int:
    return max(1, math.ceil(len(rounds) * _CHECK_GROWTH))


@dataclass(frozen=True)
class UntilDecided:
    """Stops a case's trials once its metrics are decided, or its time or trials are spent."""

    budget: ErrorBudget
    seconds: float = math.inf

    def is_spent(self, trials: int, seconds: float) -> bool:
        return trials >= FEWEST_LAUNCHES and (seconds >= self.seconds or trials >= MAX_TRIALS)

    def is_decided(self, sets: Iterable[Collection[Change]], trials: int, may_pass: bool) -> bool:
        """Say whether to stop. Each of `sets` holds metrics that need one verdict together."""
        return trials >= FEWEST_LAUNCHES and all(
            self._has_verdict(e, trials, may_pass) for e in sets
        )

    def why_undecided(self, trials: int) -> str:
        return "the limit on trials came" if trials >= MAX_TRIALS else "time ran out"

    def _has_verdict(self, changes: Collection[Change], trials: int, may_pass: bool) -> bool:
        verdict, enough = case_verdict(changes), self.budget.trials_to_confirm
        if verdict != "regressed" and not may_pass:
            return False
        if verdict != "unchanged":
            return verdict != "inconclusive" and trials >= enough
        # A gain rules out a regression well before it is proven, so give it time to be.
        promising = any(abs(math.log(c.ratio)) > math.log1p(c.threshold or 0) for c in changes)
        return not promising or trials >= 2 * enough
