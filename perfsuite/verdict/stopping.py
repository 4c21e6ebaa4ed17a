"""When to stop: sampling within a launch, and launching for a verdict."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from perfsuite.results.comparison import Change
from perfsuite.verdict.intervals import FEWEST_LAUNCHES
from perfsuite.verdict.judge import ErrorBudget, case_verdict
from perfsuite.verdict.pairs import Round, launch_ratio

# Past this, the change is so near the threshold that more launches are unlikely to settle it.
MAX_LAUNCHES = 40
# A launch is sampled until its standard error is this share of the change to be told from none.
_PRECISION = 1 / 4
_SHORTEST_PAIRED_LAUNCH = 0.15
_LONGEST_SAMPLING = 2  # times what the launch cost to start, after which a new one teaches more
_CHECK_GROWTH = 0.2


class SamplingRule(Protocol):
    def rounds_wanted(self, rounds: Sequence[Round], seconds: float) -> int:
        """How many more to take before it is asked again, after `seconds` of them. 0 stops."""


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
    """For two sides."""

    fewest: AtLeast
    standard_error: float  # of the launch's log ratio
    seconds: float  # to spend on reaching it

    def rounds_wanted(self, rounds: Sequence[Round], seconds: float) -> int:
        if wanted := self.fewest.rounds_wanted(rounds, seconds):
            return wanted
        if seconds >= self.seconds or launch_ratio(rounds).standard_error <= self.standard_error:
            return 0
        return math.ceil(len(rounds) * _CHECK_GROWTH)


def paired_rule(change: float, *, min_samples: int, min_time: float, cost: float) -> UntilPrecise:
    """`change` is the log ratio to be told from none, and `cost` the seconds that a launch takes
    to start."""
    fewest = AtLeast(math.ceil(min_samples / 2), _SHORTEST_PAIRED_LAUNCH)
    return UntilPrecise(fewest, _PRECISION * change, max(min_time, _LONGEST_SAMPLING * cost))


@dataclass(frozen=True)
class UntilDecided:
    """Of a case's launches."""

    budget: ErrorBudget
    seconds: float = math.inf

    def is_finished(
        self, sets: Iterable[Collection[Change]], launches: int, seconds: float
    ) -> bool:
        """Each of `sets` holds metrics that need one verdict between them."""
        if launches < FEWEST_LAUNCHES:
            return False
        is_spent = seconds >= self.seconds or launches >= MAX_LAUNCHES
        return is_spent or all(self._is_decided(each, launches) for each in sets)

    def why_undecided(self, launches: int) -> str:
        return "the limit on launches came" if launches >= MAX_LAUNCHES else "time ran out"

    def _is_decided(self, changes: Collection[Change], launches: int) -> bool:
        verdict, enough = case_verdict(changes), self.budget.launches_to_confirm
        if verdict != "unchanged":
            return verdict != "inconclusive" and launches >= enough
        # A gain rules out a regression well before it is proven, so give it time to be.
        promising = any(abs(math.log(c.ratio)) > math.log1p(c.threshold or 0) for c in changes)
        return not promising or launches >= 2 * enough
