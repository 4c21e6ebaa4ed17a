"""Compares two sides that can both be run. Every front's comparison is one of these."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from perfsuite.base.locations import results_dir
from perfsuite.base.log import log
from perfsuite.comparing.command import command_for
from perfsuite.comparing.pacing import Company
from perfsuite.comparing.request import Request
from perfsuite.comparing.rounds import next_round, progress
from perfsuite.comparing.sequential import SequentialComparison
from perfsuite.comparing.sides import Match, Sides
from perfsuite.comparing.suspects import with_suspects
from perfsuite.comparing.unpaired import Unpaired
from perfsuite.comparing.untouched.decision import Untouched
from perfsuite.environments.checkouts import Checkouts
from perfsuite.matrix.case import Case, Matrix
from perfsuite.measuring.resume import decided_cases
from perfsuite.results.comparison import (
    CaseComparison,
    ChangedFile,
    Comparison,
    Difference,
    PackageChange,
    merged_files,
    merged_packages,
)
from perfsuite.results.records import Shard
from perfsuite.results.store import make_ignored_folder
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.whole import judge_whole


class Scheduler:
    def __init__(
        self, request: Request, checkouts: Checkouts, working: Matrix | None = None
    ) -> None:
        """`working` is the working tree's matrix, for callers that take their cases from it."""
        self._request = request
        self._warnings = checkouts.warnings
        self._sides = Sides(request, checkouts, working)
        commits = [label["commit"] for label in self._sides.labels]
        self._command = command_for(request, commits, checkouts)
        self._unpaired = Unpaired(self._sides)
        self.matrix = self._sides.matrix
        self.cases = self._sides.selected
        self._is_narrowed = False
        self._matches: dict[str, Match] = {}
        self._comparisons: list[SequentialComparison] = []
        self._decided: dict[str, CaseComparison] = {}
        self._traces = (
            results_dir(checkouts.matrix_folder) / "traces" / time.strftime("%Y%m%dT%H%M%S")
        )
        self.shard: Shard | None = None
        self._packages: list[PackageChange] = []
        self._earlier_files: list[ChangedFile] = []

    def narrow(self, working_cases: Sequence[Case]) -> dict[str, Case]:
        """To a selection made by other means. Returns HEAD's case for each id that has one."""
        heirs = {c.id: self._sides.heirs[c.id] for c in working_cases if c.id in self._sides.heirs}
        chosen = {case.id: case for case in heirs.values()}
        offered = {case.id for case in self._sides.heirs.values()}
        self._is_narrowed = any(c.id in offered and c.id not in chosen for c in self.cases)
        self.cases = (
            list(chosen.values())
            if self._is_narrowed
            else [*chosen.values(), *(case for case in self.cases if case.id not in chosen)]
        )
        return heirs

    def run(
        self, cases: Sequence[Case], clock: Callable[[], float] = time.monotonic
    ) -> Iterator[CaseComparison]:
        """Yields each case as it is decided. The false-alarm rate covers all of `self.cases`.

        Cases take turns, a trial at a time. That spreads each case's launches over the machine's
        moods, and lets a round share its fork servers. Every case gets at least one launch.
        """
        deadline = clock() + (self._request.time_budget or math.inf)
        waiting = [self._enter(case) for case in cases if case.id not in self._decided]
        self._comparisons += waiting
        if self._request.skip_untouched:
            yield from self._skip_untouched(waiting)
        for round_number in itertools.count(1):
            if not waiting:
                return
            seconds_left = max(0, deadline - clock())
            company = Company(len(waiting), any(each.suspicion > 1 for each in waiting))
            for comparison in waiting:
                comparison.trials.pacing.company = company
            if len(cases) > 1:
                log.info(progress(round_number, waiting, len(cases), seconds_left))
            for comparison in next_round(waiting, seconds_left):
                out_of_time = clock() >= deadline and comparison.has_outcome
                if not out_of_time:
                    self._advance(comparison)
                if out_of_time or comparison.finished:
                    waiting.remove(comparison)
                    yield self._conclude(comparison)

    def resume(self, earlier: Comparison) -> list[CaseComparison]:
        """Take over what an interrupted comparison had decided, and return it."""
        bases = {case.id: self._sides.match(case).basis for case in self.cases}
        decided = decided_cases(earlier, self.record(complete=False), bases)
        decided = [c for c in decided if self._request.skip_untouched or c.verdict != "untouched"]
        self._decided = {case.id: case for case in decided}
        if decided:
            self._packages, self._earlier_files = earlier.packages, earlier.files
        return decided

    def record(
        self, complete: bool, outcomes: Sequence[CaseComparison] | None = None
    ) -> Comparison:
        """`outcomes`, or else everything so far, with open cases as inconclusive."""
        cases = self._outcomes() if outcomes is None else list(outcomes)
        if self.shard is None or self.shard.index == 1:
            cases += self._removed
        whole = Comparison(
            complete=complete,
            shard=self.shard,
            base=self._sides.labels[0],
            head=self._sides.labels[1],
            false_alarm_rate=self._request.false_alarm_rate,
            tests=self._budget.tests,
            gate=list(self._request.also_gate),
            command=self._command,
            model_files=self._sides.model_files,
            files=merged_files([*self._earlier_files, *self._sides.ledger.entries()]),
            packages=self._packages,
            warnings=list(dict.fromkeys(self._warnings)),
            cases=cases,
        )
        return judge_whole(whole)

    @cached_property
    def _budget(self) -> ErrorBudget:
        """Once, as pytest runs the cases one by one."""
        tests = sum(self._request.adjust(case).tests for case in self.cases)
        return ErrorBudget(max(1, tests), self._request.false_alarm_rate)

    def _enter(self, case: Case) -> SequentialComparison:
        match = self._matches[case.id] = self._sides.match(case)
        return SequentialComparison(*self._sides.subjects(match), self._budget, match.terms)

    def _skip_untouched(self, waiting: list[SequentialComparison]) -> Iterator[CaseComparison]:
        untouched = Untouched(self._sides, self._request)
        for each in waiting[:]:
            if each.subjects and untouched.holds_for(self._matches[each.case.id], *each.subjects):
                waiting.remove(each)
                outcome = CaseComparison(**each.case.identity(), verdict="untouched")
                self._decided[outcome.id] = self._described(outcome)
                yield self._decided[outcome.id]

    def _conclude(self, comparison: SequentialComparison) -> CaseComparison:
        outcome = self._outcome(comparison)
        if self._request.explain and outcome.verdict == "regressed":
            make_ignored_folder(self._traces.parents[1])
            outcome = comparison.explained(outcome, self._traces)
        outcome = self._described(outcome)
        if outcome.explanation and comparison.subjects:
            old, new = (side.overrides.env for side in (self._request.base, self._request.head))
            outcome = with_suspects(
                outcome,
                self._sides.package_changes(*comparison.observations),
                model_files=self._sides.model_files,
                variables=[name for name in {**old, **new} if old.get(name) != new.get(name)],
            )
        self._decided[outcome.id] = outcome
        return outcome

    def _outcome(self, comparison: SequentialComparison) -> CaseComparison:
        if not comparison.trials.launches:
            return comparison.outcome()
        ledger, sides = self._sides.ledger, comparison.observations
        problem = ledger.why_not_compared(comparison.case.id, *sides)
        if problem and self._request.job_is_fixed:  # a search has no waivers, and must go on
            log.warning("%s: %s", comparison.case.id, problem)
            return comparison.outcome()
        return comparison.outcome(problem)

    def _outcomes(self) -> list[CaseComparison]:
        undecided = (each for each in self._comparisons if each.case.id not in self._decided)
        known = self._decided | {c.case.id: self._described(self._outcome(c)) for c in undecided}
        return [known[case.id] for case in self.matrix.cases if case.id in known]

    def _described(self, outcome: CaseComparison) -> CaseComparison:
        match = self._matches[outcome.id]
        more = {
            "basis": match.basis,
            "differences": [*match.differences, *_model_difference(outcome)],
            "notes": [*outcome.notes, *self._unpaired.hints(match.head)],
        }
        return outcome.model_copy(update=more)

    @cached_property
    def _removed(self) -> list[CaseComparison]:
        matrix = None if self._is_narrowed else self._sides.base_matrix
        on_base = self._request.select_in_other(matrix) if matrix else []
        return self._unpaired.removed(self.cases, {case.id for case in on_base})

    def _advance(self, comparison: SequentialComparison) -> None:
        is_first = not comparison.trials.launches
        with self._sides.ledger.turn_of(comparison.case.id, comparison.observations):
            comparison.advance()
        if comparison.subjects and is_first:  # later launches run in the same environments
            changes = self._sides.package_changes(*comparison.observations)
            self._packages = merged_packages([*self._packages, *changes])


def _model_difference(outcome: CaseComparison) -> list[Difference]:
    sides = (outcome.base, outcome.head)
    old, new = (side.details.get("model_sha256", "") if side else "" for side in sides)
    differs = old and new and old != new
    return [Difference(key="model_sha256", base=old[:12], head=new[:12])] if differs else []
