"""Shares the time out among the cases of a comparison, a bisection's step or a ranking."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from perfsuite.base.log import log
from perfsuite.comparing.deciding.pair import CasePair
from perfsuite.comparing.deciding.planner import Company
from perfsuite.comparing.deciding.trials import CaseTrials
from perfsuite.measuring.launcher import Launcher
from perfsuite.verdict.judge import ErrorBudget

_SUSPECT = 0.5  # A case that is worse by this share of its threshold looks like a regression.


class Scheduler:
    """Gives the open cases a trial each, round after round, until all are decided or time is up.

    Taking turns spreads each case's launches over the machine's moods, and lets a round share its
    fork servers. However little time there is, every case gets a launch.
    """

    def __init__(
        self,
        launcher: Launcher,
        budget: ErrorBudget,
        around_trial: Callable[[CaseTrials], AbstractContextManager[None]] = lambda _: (
            nullcontext()
        ),
    ) -> None:
        """Start with no cases. `budget` must cover all that will ever be run."""
        self._launcher, self._budget, self._around_trial = launcher, budget, around_trial
        self.started: list[CaseTrials] = []

    def run(self, pairs: Sequence[CasePair], deadline: float = math.inf) -> Iterator[CaseTrials]:
        """Yield each case when it gets no more trials. `deadline` is by the launcher's clock."""
        waiting = [CaseTrials(pair, self._launcher, self._budget) for pair in pairs]
        self.started += waiting
        for number in itertools.count(1):
            if not waiting:
                return
            seconds_left = max(0, deadline - self._launcher.now())
            company = Company(len(waiting), any(each.suspicion > 1 for each in waiting))
            chosen, needed = _next_round(waiting, company, seconds_left)
            if len(pairs) > 1:
                log.info(
                    f"round {number}: {len(waiting)} of {len(pairs)} cases open{_left(needed)}"
                )
            for trials in chosen:
                is_out_of_time = self._launcher.now() >= deadline and trials.has_outcome
                if not is_out_of_time:
                    with self._around_trial(trials):
                        trials.add(company)
                if is_out_of_time or trials.is_finished:
                    waiting.remove(trials)
                    yield trials


def _next_round(
    waiting: Sequence[CaseTrials], company: Company, seconds_left: float
) -> tuple[list[CaseTrials], float | None]:
    """Choose the most suspect cases first, then the cheapest. Also estimate the seconds to go.

    Shared out evenly, a short time would decide nothing. So it goes to as many as it can finish.
    """
    if new := [each for each in waiting if not each.has_outcome]:
        return new, None
    needs = {each: each.seconds_to_go(company) for each in waiting}
    ordered = sorted(waiting, key=lambda each: (-max(each.suspicion, _SUSPECT), needs[each]))
    chosen, needed = [], min(seconds_left, sum(needs.values()))
    if not seconds_left:
        return ordered, needed  # They are all to be concluded.
    for each in ordered:
        if needs[each] <= seconds_left:
            chosen.append(each)
            seconds_left -= needs[each]
    return chosen or ordered[:1], needed


def _left(seconds: float | None) -> str:
    if seconds is None:
        return ""
    left = f"{seconds / 60:.0f} min" if seconds >= 100 else f"{max(1, seconds):.0f} s"
    return f", about {left} left"
