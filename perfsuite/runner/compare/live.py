"""Compares two sides that can both be run."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from perfsuite.errors import CaseError, MatrixError, UsageError
from perfsuite.locations import results_dir
from perfsuite.matrix.case import Case, Matrix
from perfsuite.matrix.loosened import loosened
from perfsuite.results.comparison import CaseComparison, Comparison, PackageChange
from perfsuite.results.read import Warn
from perfsuite.results.records import Shard
from perfsuite.results.store import make_ignored_folder
from perfsuite.runner.compare.checkouts import Checkouts
from perfsuite.runner.compare.contest import Contest
from perfsuite.runner.compare.packages import package_changes
from perfsuite.runner.compare.request import Request
from perfsuite.runner.provenance import describe_tree
from perfsuite.runner.resume import decided_cases
from perfsuite.runner.rig import Rig
from perfsuite.runner.subject import Subject
from perfsuite.verdict.judge import Plan


class LiveComparison:
    def __init__(
        self, request: Request, checkouts: Checkouts, rig: Rig, matrix: Matrix | None = None
    ) -> None:
        """HEAD's matrix defines both sides, unless `matrix` does."""
        self._request = request
        self._rig = rig
        self._warnings = checkouts.warnings
        self._base_tree, self._head_tree = (
            checkouts.tree(s.ref) for s in (request.base, request.head)
        )
        self.matrix = matrix or self._head_tree.read_matrix()
        self.cases = request.select(self.matrix)
        self._base_matrix = None if request.base_has_every_case else self._read_base_matrix()
        self._base_cases = (
            {case.id: case for case in self._base_matrix.cases} if self._base_matrix else None
        )
        self._base, self._head = (
            checkouts.side(
                tree, self.matrix, side.overrides, side.build or self.matrix.defaults.build
            )
            for tree, side in ((self._base_tree, request.base), (self._head_tree, request.head))
        )
        self._contests: list[Contest] = []
        self._decided: dict[str, CaseComparison] = {}
        self._traces = (
            results_dir(checkouts.matrix_folder) / "traces" / time.strftime("%Y%m%dT%H%M%S")
        )
        self._labels = [
            side.label(tree.commit, None if tree.commit else describe_tree(tree.top))
            for side, tree in ((request.base, self._base_tree), (request.head, self._head_tree))
        ]
        self.shard: Shard | None = None
        self._packages: dict[str, list[PackageChange]] = {}

    def plan(self, cases: Sequence[Case]) -> Plan:
        tests = sum(len(self._request.adjust(case).gated) for case in cases)
        return Plan(max(1, tests), self._request.false_alarm_rate)

    def run(
        self, cases: Sequence[Case], plan: Plan, clock: Callable[[], float] = time.monotonic
    ) -> Iterator[CaseComparison]:
        """Yields each case as it is decided.

        Cases take turns, a launch at a time. That shares out a short time budget, and spreads each
        case's launches over the machine's moods. Every case gets at least one.
        """
        deadline = clock() + (self._request.time_budget or float("inf"))
        waiting = [self._enter(case, plan) for case in cases if case.id not in self._decided]
        self._contests += waiting
        for round_number in itertools.count(1):
            if not waiting:
                return
            if len(cases) > 1:
                self._rig.progress(
                    f"launch {round_number}: {len(waiting)} of {len(cases)} cases open"
                )
            for contest in waiting[:]:
                out_of_time = clock() >= deadline and contest.has_outcome
                if not out_of_time:
                    contest.advance()
                    self._note_packages(contest.case)
                if out_of_time or contest.finished:
                    waiting.remove(contest)
                    yield self._conclude(contest)

    def resume(self, earlier: Comparison, warn: Warn) -> None:
        """Take over what an interrupted comparison had decided."""
        cases = map(self._request.adjust, self.cases)
        decided = decided_cases(earlier, self.record(complete=False), cases, warn)
        self._decided = {case.id: case for case in decided}

    def _conclude(self, contest: Contest) -> CaseComparison:
        outcome = contest.outcome()
        if self._request.explain and outcome.verdict == "regressed":
            make_ignored_folder(self._traces.parents[1])
            outcome = contest.explained(self._traces)
        self._decided[outcome.id] = outcome
        return outcome

    def record(self, *, complete: bool, outcomes: Sequence[CaseComparison] = ()) -> Comparison:
        """`outcomes`, or else everything so far, with open cases as inconclusive."""
        cases = list(outcomes) or self._outcomes()
        if self.shard is None or self.shard.index == 1:
            cases += self._removed
        warnings = list(dict.fromkeys(self._warnings))
        if cases and self._base.failure:
            warnings.append("the base does not build, so nothing was compared with it")
        packages = {repr(change): change for found in self._packages.values() for change in found}
        return Comparison(
            complete=complete,
            shard=self.shard,
            base=self._labels[0],
            head=self._labels[1],
            false_alarm_rate=self._request.false_alarm_rate,
            packages=list(packages.values()),
            warnings=warnings,
            cases=cases,
        )

    def _outcomes(self) -> list[CaseComparison]:
        undecided = (each for each in self._contests if each.case.id not in self._decided)
        known = self._decided | {each.case.id: each.outcome() for each in undecided}
        return [known[case.id] for case in self.matrix.cases if case.id in known]

    def _read_base_matrix(self) -> Matrix | None:
        try:
            return self._base_tree.read_matrix()
        except MatrixError:
            self._warnings.append("the base has no valid matrix, so every case is tried on it")
            return None

    def _enter(self, case: Case, plan: Plan) -> Contest:
        is_new = self._base_cases is not None and case.id not in self._base_cases
        adjusted = self._request.adjust(case)
        base, head = (Subject(adjusted, side, self._rig) for side in (self._base, self._head))
        contest = Contest(None if is_new else base, head, plan)
        if self._base_cases and not is_new:
            changes = loosened(self._base_cases[case.id], case)
            contest.notes += [f"HEAD's matrix has loosened {change}" for change in changes]
        return contest

    @cached_property
    def _removed(self) -> list[CaseComparison]:
        if self._base_matrix is None:
            return []
        try:
            earlier = self._request.select(self._base_matrix)
        except UsageError:
            return []  # the tag is new
        kept, selected = ({case.id for case in group} for group in (self.matrix.cases, self.cases))
        return [
            CaseComparison(
                **case.identity(),
                verdict="removed",
                reason="HEAD's tags leave it out"
                if case.id in kept
                else "only the base has this case",
            )
            for case in earlier
            if case.id not in selected
        ]

    def _note_packages(self, case: Case) -> None:
        key = case.engine.name
        if key not in self._packages:
            self._packages[key] = []
            with contextlib.suppress(CaseError), self._rig.lock.shared():  # the case reports it
                base, head = (
                    self._rig.environment(side, case.engine, lambda *_: None)
                    for side in (self._base, self._head)
                )
                self._packages[key] = package_changes(base, head)
