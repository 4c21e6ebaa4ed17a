"""Shares the time out among the cases of a comparison, a bisection's step or a ranking."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from perfsuite.base.log import log
from perfsuite.base.progress import WATCHER, OpenCase, Progress
from perfsuite.base.units import rough_duration
from perfsuite.comparing.deciding.pair import CasePair
from perfsuite.comparing.deciding.planner import Company
from perfsuite.comparing.deciding.trials import CaseTrials
from perfsuite.measuring.launcher import Launcher
from perfsuite.verdict.judge import ErrorBudget

_SUSPECT = 0.5  # A case that is worse by this share of its threshold looks like a regression.
_EXTRA_TIME = 0.5  # Suspects may take this share of a time budget on top of it.


class Scheduler:
    """Gives the open cases a trial each, round after round, until all are decided or time is up.

    Taking turns spreads each case's launches over the machine's moods, and lets a round share its
    fork servers. However little time there is, every case gets a launch. When it is up,
    the suspects get some more, so that neither a regression nor bad luck is left half seen.
    """

    def __init__(
        self,
        launcher: Launcher,
        budget: ErrorBudget,
        around_trial: Callable[[CaseTrials], AbstractContextManager[None]] = lambda _: (
            nullcontext()
        ),
        *,
        confirms_first: bool = False,
    ) -> None:
        """Start with no cases. `budget` must cover all that will ever be run.

        With `confirms_first`, a case that looks like a regression does not wait for the others.
        """
        self._confirms_first = confirms_first
        self._launcher, self._budget, self._around_trial = launcher, budget, around_trial
        self.started: list[CaseTrials] = []

    def run(self, pairs: Sequence[CasePair], deadline: float = math.inf) -> Iterator[CaseTrials]:
        """Yield each case when it gets no more trials. `deadline` is by the launcher's clock."""
        waiting = [CaseTrials(pair, self._launcher, self._budget) for pair in pairs]
        self.started += waiting
        now = self._launcher.now
        last = deadline + _EXTRA_TIME * max(0, deadline - now())

        def has_time(trials: CaseTrials) -> bool:
            is_in_time = now() < deadline or (now() < last and trials.is_suspect)
            return is_in_time or not trials.has_outcome

        watcher, number, finish = WATCHER.get(), 0, None
        while waiting:
            seconds_left = max(0, (deadline if now() < deadline else last) - now())
            company = Company(len(waiting), any(each.suspicion > 1 for each in waiting))
            if not (chosen := list(filter(self._is_urgent, waiting))):
                chosen, needed = _next_round(waiting, company, seconds_left)
                number, finish = number + 1, None if needed is None else now() + needed
                if len(pairs) > 1 and not watcher:
                    left = "" if needed is None else f", about {rough_duration(needed)} left"
                    log.info(f"round {number}: {len(waiting)} of {len(pairs)} cases open{left}")
            for trials in dict.fromkeys([*chosen, *itertools.filterfalse(has_time, waiting)]):
                if watcher:
                    watcher(_progress(len(pairs), waiting, finish and max(0, finish - now())))
                is_out_of_time = not has_time(trials)
                if not is_out_of_time or trials.is_in_doubt:
                    with self._around_trial(trials):
                        trials.add(company, is_out_of_time=is_out_of_time)
                if trials.is_finished or (is_out_of_time and not trials.is_in_doubt):
                    waiting.remove(trials)
                    yield trials
                elif self._is_urgent(trials):
                    break

    def _is_urgent(self, trials: CaseTrials) -> bool:
        """Say whether it goes before all others. One that is slow to confirm loses that right."""
        is_young = trials.evidence.launches < 2 * self._budget.trials_to_confirm
        return self._confirms_first and is_young and trials.suspicion > 1


def _progress(cases: int, waiting: Sequence[CaseTrials], seconds_left: float | None) -> Progress:
    def estimate(trials: CaseTrials) -> OpenCase:
        changes, count = trials.evidence.changes, len(trials.evidence.trials)
        if not changes:
            return OpenCase(trials.case.id, count)
        # A row that kept changing its metric would be hard to follow, so the first is the default.
        past = (name for name, change in changes.items() if change.is_past_threshold)
        undecided = (name for name, change in changes.items() if change.verdict == "inconclusive")
        change = changes[name := next(itertools.chain(past, undecided, changes))]
        interval = (change.low, change.high) if change.low and change.high else None
        return OpenCase(trials.case.id, count, name, change.ratio, interval, change.threshold or 0)

    worst_first = sorted(waiting, key=lambda each: -max(each.suspicion, _SUSPECT))
    return Progress(cases, list(map(estimate, worst_first)), seconds_left)


def _next_round(
    waiting: Sequence[CaseTrials], company: Company, seconds_left: float
) -> tuple[list[CaseTrials], float | None]:
    """Choose the most suspect cases first, then the cheapest. Also estimate the seconds to go.

    Shared out evenly, a short time would decide nothing. So it goes to the likely regressions,
    then to the intervals without which a case cannot pass, and then to as many as it can finish.
    """
    if new := [each for each in waiting if not each.has_outcome]:
        return new, None
    needs = {each: each.seconds_to_go(company) for each in waiting}
    ordered = sorted(waiting, key=lambda each: (-max(each.suspicion, _SUSPECT), needs[each]))
    needed = min(seconds_left, sum(needs.values()))
    claims = [
        *((each, needs[each]) for each in ordered if each.suspicion > 1),
        *((each, each.seconds_to_an_interval) for each in ordered if each.is_suspect),
        *((each, needs[each]) for each in ordered),
    ]
    chosen = set()
    for each, seconds in claims:
        if each not in chosen and seconds <= seconds_left:
            chosen.add(each)
            seconds_left -= seconds
    return [each for each in ordered if each in chosen] or ordered[:1], needed
