"""A comparison of two sides that can both be run."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from perfsuite.base.locations import results_dir
from perfsuite.comparing.command import command_for
from perfsuite.comparing.deciding.outcome import outcome_of
from perfsuite.comparing.deciding.scheduler import Scheduler
from perfsuite.comparing.deciding.trials import CaseTrials
from perfsuite.comparing.reach import ChangedLines
from perfsuite.comparing.request import Request
from perfsuite.comparing.setup.proposal import Match, Proposal
from perfsuite.comparing.untouched.decision import Untouched
from perfsuite.environments.checkouts import Checkouts
from perfsuite.errors import CaseError
from perfsuite.investigating.explain import explain
from perfsuite.investigating.proving import Prover, with_proof
from perfsuite.investigating.suspects import with_suspects
from perfsuite.investigating.taking_back import TakingBack
from perfsuite.matrix.case import Case, Matrix
from perfsuite.measuring.launcher import WorkerLauncher
from perfsuite.measuring.resume import decided_cases
from perfsuite.measuring.shards import take_shard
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
from perfsuite.verdict.exit_codes import ExitCode, case_exit_code
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.whole import judge_whole


class LiveComparison:
    """Sets the sides up, hands their pairs to a scheduler, and makes the record of the whole.

    The record can be made at any moment, so an interrupted comparison loses nothing.
    """

    def __init__(
        self, request: Request, checkouts: Checkouts, working: Matrix | None = None
    ) -> None:
        """Set up. A caller that picks cases from the working tree's matrix gives `working`."""
        self._request, self._warnings = request, checkouts.warnings
        self._proposal = Proposal(request, checkouts, working)
        self._sides, self.matrix = self._proposal.sides, self._proposal.matrix
        self.cases = self._proposal.selected  # The false-alarm rate covers all of these.
        commits = [label["commit"] for label in self._sides.labels]
        self._command = command_for(request, commits, checkouts)
        self._launcher = WorkerLauncher()
        stamp = time.strftime("%Y%m%dT%H%M%S")
        self._traces = results_dir(checkouts.matrix_folder) / "traces" / stamp
        self._is_narrowed = self._has_failed_fast = False
        self._shard: Shard | None = None
        self._matches: dict[str, Match] = {}
        self._decided: dict[str, CaseComparison] = {}
        self._packages: list[PackageChange] = []
        self._earlier_files: list[ChangedFile] = []
        self._lines = ChangedLines(self._sides.changed_files, *self._sides.setups)

    def narrow(self, working_cases: Sequence[Case]) -> dict[str, Case]:
        """Keep to a selection made by other means. Return HEAD's case for each id that has one."""
        known = self._proposal.heirs
        heirs = {case.id: known[case.id] for case in working_cases if case.id in known}
        chosen = {case.id: case for case in heirs.values()}
        offered = {case.id for case in known.values()}
        others = [case for case in self.cases if case.id not in chosen]
        self._is_narrowed = any(case.id in offered for case in others)
        self.cases = [*chosen.values(), *(() if self._is_narrowed else others)]
        return heirs

    def take_shard(self, shard: tuple[int, int] | None, durations: Path | None) -> list[Case]:
        if not self.cases:
            return []
        cases, self._shard = take_shard(self.cases, shard, durations)
        return cases

    def resume(self, earlier: Comparison) -> list[CaseComparison]:
        """Take over what an interrupted comparison had decided, and return it."""
        bases = {case.id: self._proposal.match(case).basis for case in self.cases}
        decided = decided_cases(earlier, self.record(complete=False), bases)
        decided = [c for c in decided if self._request.skip_untouched or c.verdict != "untouched"]
        self._decided = {case.id: case for case in decided}
        if decided:
            self._packages, self._earlier_files = earlier.packages, earlier.files
            self._lines.add(earlier.reach)
        return decided

    def run(self, cases: Sequence[Case]) -> Iterator[CaseComparison]:
        """Yield each case as it is decided."""
        deadline = self._launcher.now() + (self._request.time_budget or math.inf)
        pairs = []
        for case in (each for each in cases if each.id not in self._decided):
            match = self._matches[case.id] = self._proposal.match(case)
            pair = self._sides.pair(match.base, match.head, match.terms)
            if self._request.skip_untouched and self._untouched.holds_for(match, pair):
                outcome = CaseComparison(**match.head.identity(), verdict="untouched")
                yield self._decided.setdefault(case.id, self._described(outcome))
            else:
                pairs.append(pair)
        for trials in self._scheduler.run(pairs, deadline):
            yield (outcome := self._decided.setdefault(trials.case.id, self._conclude(trials)))
            fails = case_exit_code(outcome, strict=False) == ExitCode.FAILED
            undecided = (case.id not in self._decided for case in cases)
            if self._request.fail_fast and fails and (left := sum(undecided)):
                self._has_failed_fast = True
                self._warnings.append(
                    f"--fail-fast ended it at {outcome.id}, with {left} of {len(cases)} undecided"
                )
                return

    def record(
        self, complete: bool, outcomes: Sequence[CaseComparison] | None = None
    ) -> Comparison:
        """Record `outcomes`, or else everything so far, with the open cases as inconclusive."""
        cases = self._outcomes() if outcomes is None else list(outcomes)
        if self._shard is None or self._shard.index == 1:
            cases += self._removed
        whole = Comparison(
            complete=complete and not self._has_failed_fast,
            shard=self._shard,
            base=self._sides.labels[0],
            head=self._sides.labels[1],
            false_alarm_rate=self._request.false_alarm_rate,
            tests=self._budget.tests,
            gate=list(self._request.also_gate),
            command=self._command,
            model_files=self._sides.model_files,
            files=merged_files([*self._earlier_files, *self._sides.ledger.entries()]),
            reach=self._lines.reach,
            has_matrix=self.matrix.is_a_file,
            packages=self._packages,
            warnings=list(dict.fromkeys(self._warnings)),
            cases=cases,
        )
        return judge_whole(whole)

    @cached_property
    def _budget(self) -> ErrorBudget:
        """Share the false-alarm rate out once, though pytest runs the cases one by one."""
        return self._request.error_budget(map(self._request.adjust, self.cases))

    @cached_property
    def _scheduler(self) -> Scheduler:
        hurries = self._request.fail_fast
        return Scheduler(self._launcher, self._budget, self._accounted_for, confirms_first=hurries)

    @cached_property
    def _untouched(self) -> Untouched:
        return Untouched(self._proposal, self._request)

    @cached_property
    def _removed(self) -> list[CaseComparison]:
        return self._proposal.removed(self.cases, is_narrowed=self._is_narrowed)

    @contextmanager
    def _accounted_for(self, trials: CaseTrials) -> Iterator[None]:
        """Note the changed files and the packages that a trial uses."""
        is_first = not trials.evidence.launches
        with self._sides.ledger.turn_of(trials.case.id, trials.sides):
            yield
        if trials.base and is_first:  # Later launches run in the same environments.
            changes = self._sides.package_changes(trials.base, trials.head)
            self._packages = merged_packages([*self._packages, *changes])

    def _conclude(self, trials: CaseTrials) -> CaseComparison:
        outcome = self._outcome(trials)
        self._warnings += filter(None, [self._lines.follow(trials.head, self._launcher)])
        if not (
            self._request.explain and trials.base and outcome.verdict in ("regressed", "wrong")
        ):
            return outcome
        make_ignored_folder(self._traces.parents[1])
        loaders = self._launcher.loader(trials.base), self._launcher.loader(trials.head)
        outcome = explain(outcome, *loaders, together=not trials.why_apart, traces=self._traces)
        packages = self._sides.package_changes(trials.base, trials.head)
        old, new = (side.overrides.env for side in (self._request.base, self._request.head))
        outcome = with_suspects(
            outcome,
            packages,
            model_files=self._sides.model_files,
            variables=[name for name in {**old, **new} if old.get(name) != new.get(name)],
        )
        # A proof needs a metric to measure, and a case may have broken only a budget.
        has_regressed = any(each.verdict == "regressed" for each in outcome.metrics.values())
        if outcome.verdict == "wrong" or not has_regressed:
            return outcome
        sides, entries = (trials.base.subject, trials.head.subject), self._sides.ledger.entries()
        files = [e.path for e in entries if outcome.id in (e.cases or ()) or e.to == "build"]
        try:
            variants = TakingBack(*sides, packages, files, are_built=self._sides.are_built)
            return with_proof(outcome, variants, Prover(outcome, *sides, WorkerLauncher()))
        except (CaseError, OSError) as error:
            return outcome.model_copy(update={"notes": [*outcome.notes, f"not proven: {error}"]})

    def _outcome(self, trials: CaseTrials) -> CaseComparison:
        return self._described(outcome_of(trials, self._sides.why_not_compared(trials)))

    def _outcomes(self) -> list[CaseComparison]:
        started = [] if self._has_failed_fast else self._scheduler.started
        undecided = (each for each in started if each.case.id not in self._decided)
        known = self._decided | {each.case.id: self._outcome(each) for each in undecided}
        return [known[case.id] for case in self.matrix.cases if case.id in known]

    def _described(self, outcome: CaseComparison) -> CaseComparison:
        match = self._matches[outcome.id]
        more = {
            "basis": match.basis,
            "differences": [*match.differences, *_model_difference(outcome)],
            "notes": [*outcome.notes, *self._proposal.hints(match.head)],
        }
        if outcome.verdict == "wrong" and (changed := self._changed_model(outcome)):
            more["reason"] = f"{changed} has changed, and {outcome.reason}"
        return outcome.model_copy(update=more)

    def _changed_model(self, outcome: CaseComparison) -> str | None:
        used = (e.path for e in self._sides.ledger.entries() if outcome.id in (e.cases or ()))
        if file := next((path for path in used if path in self._sides.model_files), None):
            return f"the model {file}"
        return "the model" if _model_difference(outcome) else None


def _model_difference(outcome: CaseComparison) -> list[Difference]:
    sides = (outcome.base, outcome.head)
    old, new = (side.details.get("model_sha256", "") if side else "" for side in sides)
    differs = old and new and old != new
    return [Difference(key="model_sha256", base=old[:12], head=new[:12])] if differs else []
