"""Finds the commit that made a case worse, with the paired verdict at each step."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from perfsuite.base.log import log
from perfsuite.comparing.deciding.outcome import outcome_of
from perfsuite.comparing.deciding.pair import Terms
from perfsuite.comparing.deciding.scheduler import Scheduler
from perfsuite.comparing.request import Request
from perfsuite.comparing.setup.contender import Contender, Source
from perfsuite.comparing.setup.sides import Sides
from perfsuite.environments import git
from perfsuite.environments.checkouts import WORKING_TREE
from perfsuite.errors import CaseError, UsageError
from perfsuite.matrix.case import Case, Matrix
from perfsuite.measuring.launcher import WorkerLauncher
from perfsuite.results.bisection import Bisection, Step
from perfsuite.results.comparison import CaseComparison

_WORSE = ("regressed", "wrong")
_MEASURED = (*_WORSE, "unchanged", "improved", "inconclusive")


class Bisector:
    """Searches the commits. Every step has the working tree's job and limits, and no waivers."""

    def __init__(self, matrix: Matrix, request: Request) -> None:
        """Take a request whose base is the good commit, and whose HEAD is the bad one."""
        self._matrix = matrix
        self._request = request
        self._steps: list[Step] = []

    def run(self, cases: list[Case]) -> Bisection:
        self._request.check_gate(cases)
        commits, cases = self._commits(), list(map(self._request.adjust, cases))
        outcomes = self._compare(commits[0], commits[-1], cases)
        worse = [outcome for outcome in outcomes if outcome.verdict in _WORSE]
        if not worse:
            return self._without_a_step(outcomes)
        target = max(worse, key=_severity)
        case = next(case for case in cases if case.id == target.id)
        good, bad = self._narrow(commits, case, target)
        if bad - good > 1:
            reason = "the step is among commits that cannot be told apart, as they do not run"
            return self._answer(None, reason, case, candidates=commits[good + 1 : bad + 1])
        if len(commits) > 2:
            (target,) = self._compare(commits[good], commits[bad], [case])
        if target.verdict not in _WORSE:
            likeliest = f"the likeliest, {commits[bad][:8]}, is {target.verdict} against its parent"
            return self._answer(None, f"no single commit was confirmed: {likeliest}", case)
        return self._answer(commits[bad], f"{target.verdict}: {target.reason}", case)

    def _without_a_step(self, outcomes: list[CaseComparison]) -> Bisection:
        """Answer that there is no regression, and say which cases that does not cover."""
        if not any(outcome.verdict in _MEASURED for outcome in outcomes):
            raise CaseError(f"no case runs at both ends. {outcomes[0].id}: {outcomes[0].reason}")
        undecided = [each.id for each in outcomes if each.verdict == "inconclusive"]
        unmeasured = [each.id for each in outcomes if each.verdict in ("error", "added")]
        parts = ["no regression was found between the two ends"]
        if undecided:
            parts.append(f"inconclusive, so one is not ruled out: {', '.join(undecided)}")
        if unmeasured:
            parts.append(f"not run at both ends: {', '.join(unmeasured)}")
        suspect = [o.id for o in outcomes if any(c.is_undecided for c in o.metrics.values())]
        if suspect:
            parts.append(f"too far from decided to pass: {', '.join(suspect)}")
        return self._answer(None, "; ".join(parts), unmeasured=unmeasured, undecided=suspect)

    def _narrow(self, commits: list[str], case: Case, target: CaseComparison) -> tuple[int, int]:
        """Find the positions of the last good commit and the first bad one."""
        metric = None
        if target.verdict == "regressed":
            metric = next(name for name, each in target.metrics.items() if each.verdict in _WORSE)
            # Half the step tells its two levels apart soonest.
            half = math.expm1(_worsening(target, metric) / 2)
            settings = dataclasses.replace(case.settings, gate=[metric], threshold=half)
            case = dataclasses.replace(case, settings=settings)
        good, bad, broken = 0, len(commits) - 1, set()
        while untried := [index for index in range(good + 1, bad) if index not in broken]:
            index = min(untried, key=lambda each: abs(2 * each - good - bad))
            (outcome,) = self._compare(commits[0], commits[index], [case])
            if outcome.verdict not in _MEASURED or (metric and outcome.verdict == "wrong"):
                broken.add(index)
            elif (
                _worsening(outcome, metric) > math.log1p(case.settings.threshold)
                if metric
                else outcome.verdict == "wrong"
            ):
                bad = index
            else:
                good = index
        return good, bad

    def _compare(self, base: str, head: str, cases: list[Case]) -> list[CaseComparison]:
        with self._request.checkouts() as checkouts:
            working = checkouts.tree(WORKING_TREE)
            old, new = (
                Contender(
                    Source.read(checkouts.tree(ref)), self._matrix, working, own_harness=False
                )
                for ref in (base, head)
            )
            sides = Sides(self._request, checkouts, old, new)
            pairs = [
                sides.pair(
                    old.case_for(case),
                    dataclasses.replace(new.case_for(case), id=case.id),
                    Terms(may_be_new=case.id not in old.own_cases),
                )
                for case in cases
            ]
            scheduler = Scheduler(
                WorkerLauncher(),
                self._request.error_budget(cases),
                lambda trials: sides.ledger.turn_of(trials.case.id, trials.sides),
            )
            outcomes = []
            for trials in scheduler.run(pairs):
                if problem := sides.why_not_compared(trials):  # A search must go on all the same.
                    log.warning("%s: %s", trials.case.id, problem)
                outcomes.append(outcome_of(trials))
        worst = max(outcomes, key=_severity)
        self._steps.append(Step(base=base, head=head, verdict=worst.verdict, reason=worst.reason))
        log.info(f"{head[:8]} against {base[:8]}: {worst.verdict}")
        return outcomes

    def _commits(self) -> list[str]:
        """List them oldest first, along first parents, so a merged branch counts as one."""
        folder: Path = self._matrix.root
        good, bad = (
            git.resolve_commit(folder, s.ref) for s in (self._request.base, self._request.head)
        )
        if git.ask_git(folder, "merge-base", "--is-ancestor", good, bad) is None or good == bad:
            raise UsageError(
                f"{self._request.base.ref} is not an ancestor of {self._request.head.ref}. "
                "Name the older commit first, and fetch the history between them."
            )
        listed = git.run_git(folder, "rev-list", "--first-parent", "--reverse", f"{good}..{bad}")
        return [good, *listed.split()]

    def _answer(
        self, commit: str | None, reason: str, case: Case | None = None, **lists: Any
    ) -> Bisection:
        case_id = case.id if case else None
        return Bisection(commit=commit, id=case_id, reason=reason, steps=self._steps, **lists)


def _worsening(outcome: CaseComparison, metric: str) -> float:
    return math.log1p(outcome.metrics[metric].worsening)


def _severity(outcome: CaseComparison) -> tuple[bool, float]:
    regressed = (name for name, change in outcome.metrics.items() if change.verdict == "regressed")
    return outcome.verdict == "wrong", max((_worsening(outcome, n) for n in regressed), default=0)
