"""One case on two sides: launches are added until it has a verdict."""

import random
import time
from pathlib import Path

from perfsuite.comparing.explain import explain
from perfsuite.comparing.output_check import OutputCheck
from perfsuite.comparing.pacing import Pacing
from perfsuite.comparing.ratios import Ratios
from perfsuite.comparing.terms import Terms
from perfsuite.comparing.withheld import check_withheld, hint_at_withheld
from perfsuite.errors import CaseError, SetupError
from perfsuite.matrix.case import Case
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.group_loading import DoesNotFitError
from perfsuite.measuring.launch_group import LaunchGroup
from perfsuite.measuring.observations import Observations, failure_status
from perfsuite.results.comparison import Acceptance, CaseComparison, Change, Verdict
from perfsuite.results.names import COMPARISON
from perfsuite.results.records import CaseResult
from perfsuite.verdict import cases
from perfsuite.verdict.budgets import broken_budgets
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.pairs import cpu_times, launch_ratio
from perfsuite.verdict.stopping import UntilDecided
from perfsuite.verdict.waivers import excuse, excuse_changes, unwaived


class SequentialComparison:
    def __init__(
        self,
        base: CaseOnSide | None,
        head: CaseOnSide,
        budget: ErrorBudget,
        terms: Terms | None = None,
    ) -> None:
        """`base` is None for a case that only HEAD has. It may be another engine's."""
        self.case = case = head.case
        self.subjects = (base, head) if base else None
        self.launches = 0
        self._trials: list[int] = []  # the launches of each
        self._budget = budget
        self._rule = UntilDecided(budget, case.settings.compare_time)
        self._terms = terms or Terms()
        self._base = Observations(base) if base else None
        self._head = Observations(head)
        self._why_apart = "as asked" if case.settings.alternate == "launches" else None
        if not all(side.case.engine.traits.is_called for side in (base or head, head)):
            self._why_apart = "as perfsuite does not make this engine's calls"
        self._ratios = Ratios(self._base or self._head, self._head)
        self._check = OutputCheck(self._base or self._head, self._head, self._terms)
        self.pacing = Pacing(case, budget)
        self._seconds = self._latest_seconds = 0.0

    @property
    def has_outcome(self) -> bool:
        """False until HEAD has run or failed, and the base with it if it can."""
        ran_alone = not self._base_runs and self._head.samples
        return bool(self._head.error or self.launches or ran_alone)

    @property
    def finished(self) -> bool:
        if self._head.error or self._wrong or (self.launches and not self._changes(self.case)):
            return True
        if not self._base_runs:
            return bool(self._head.samples)
        sets = (each.values() for each in self._open())
        return self._rule.is_finished(
            sets, len(self._trials), self._seconds, may_pass=not self._shortfall
        )

    @property
    def suspicion(self) -> float:
        """How much worse its worst metric looks, as a multiple of the threshold."""
        changes = unwaived(self._changes(self.case), self._terms.waivers).values()
        return max((each.worsening / (each.threshold or 1) for each in changes), default=0)

    @property
    def seconds_to_go(self) -> float:
        """An estimate."""
        planned = self.pacing.seconds_to_go(self._changes(self.case), self.launches)
        if planned is None:
            planned = self._latest_seconds * max(
                1, self._budget.launches_to_confirm - self.launches
            )
        return max(0, min(planned, self.case.settings.compare_time - self._seconds))

    def advance(self) -> None:
        """Add one trial: launches of each side that still runs, from the same fork servers."""
        start, waited = time.monotonic(), self._head.subject.lock.seconds_waited
        try:
            if self._base is None or self._base.error:
                LaunchGroup([self._head]).run()
            else:
                self._add_trial(self._base)
        except CaseError as error:
            failed = self._base if self._base and error.side is self._base else self._head
            failed.error = error
            self._after_failure()
        finally:
            self._check.forget()
        waited = self._head.subject.lock.seconds_waited - waited
        self._latest_seconds = time.monotonic() - start - waited
        if self.launches > 1:  # the first may have exported or installed
            self._seconds += self._latest_seconds

    def outcome(self) -> CaseComparison:
        if not self.has_outcome:
            reason = "the run ended before it was measured"
            return CaseComparison(**self.case.identity(), verdict="error", reason=reason)
        head = self._head.result()
        ran = self._base is not None and (self._base.samples or self._base.error)
        base = self._base.result() if self._base and ran else None
        changes = {} if cases.without_both(base, head) else self._changes(self.case)
        verdict, why = self._verdict(base, head, changes)
        return cases.conclude(
            None if self._terms.on_trial and verdict in cases.UNPAIRED else base,
            head,
            verdict,
            why,
            waivers=self._terms.waivers,
            accepted=[*(self._check.accepted() if changes else ()), *self._excused(head, changes)],
            metrics=changes,
            launches=self.launches,
            trials=self._trials,
            calls=self.pacing.calls or None,
            duration=self._seconds or None,
            open=not self.finished,
            notes=self._notes(base, head, verdict, compared=bool(changes)),
        )

    def _verdict(
        self, base: CaseResult | None, head: CaseResult, changes: dict[str, Change]
    ) -> tuple[Verdict, str | None]:
        if self._wrong:
            return "wrong", self._wrong
        if self._base and isinstance(self._base.error, SetupError) and head.status != "error":
            return "error", f"the base cannot be trusted: {self._base.error}"
        if self._terms.on_trial and base and cases.has_run(head) and not cases.has_run(base):
            return "added", f"only HEAD has this case, and on the base: {base.reason}"
        if partial := cases.without_both(base, head):
            return partial
        if not changes:
            return "error", "none of the gated metrics was measured on both sides"
        ended = self._rule.why_undecided(len(self._trials))
        return cases.by_changes(
            changes, self._terms.waivers, len(self._trials), ended=ended, lacking=self._shortfall
        )

    def _excused(self, head: CaseResult, changes: dict[str, Change]) -> list[Acceptance]:
        """What the base's limits would have failed."""
        stricter, loosened = self._terms.stricter, self._terms.loosened
        if stricter is None:
            return []
        if self._head.error:
            was_required = failure_status(stricter, self._head.error) == "error"
            is_excused = head.status == "skipped" and was_required and not self._base_runs
            return [excuse(COMPARISON, str(head.reason), loosened)] if is_excused else []
        broken = [] if head.status == "failed" else broken_budgets(head.metrics, stricter.budget)
        found = [excuse("budget", text, loosened) for text in broken]
        return found + excuse_changes(changes, self._changes(stricter) if changes else {}, loosened)

    def _notes(
        self, base: CaseResult | None, head: CaseResult, verdict: Verdict, *, compared: bool
    ) -> list[str]:
        notes = [f"HEAD's matrix has loosened {change}" for change in self._terms.loosened]
        notes += [*self._check.notes, *head.notes]
        for side in (self._base, self._head):
            if side and side.error and (hint := hint_at_withheld(side)):
                notes.append(hint)
        if not (self._base and base and compared):
            return notes
        builds = [side.details.get("builds") for side in (base, head)]
        if all(builds) and builds[0] != builds[1]:
            notes.append(
                "the sides run different builds of the model, so build variance is included"
            )
        notes += [f"on the base: {text}" for text in self._base.disturbances]
        if self._why_apart:
            notes.append(f"launches alternated instead of calls, {self._why_apart}")
        if (
            verdict in ("regressed", "improved")
            and len(self._trials) < self._budget.launches_to_confirm
        ):
            notes.append(
                "time ran out before enough launches to rule out a streak of slow processes"
            )
        return notes

    def explained(self, traces: Path) -> CaseComparison:
        outcome = self.outcome()
        if self._base is None or outcome.verdict != "regressed":
            return outcome
        return explain(outcome, self._base, self._head, together=not self._why_apart, traces=traces)

    def _add_trial(self, base: Observations) -> None:
        base.family = self._head.family = None
        count = (
            1 if self._why_apart else self.pacing.launches_in_next_trial(self._changes(self.case))
        )
        trial = len(self._trials)
        for _ in range(count):
            self._launch_both(base, trial)

    def _launch_both(self, base: Observations, trial: int) -> None:
        inspect = self._check.keep if self._check.applies and not self.launches else None
        sides, ratio = [base, self._head], None
        if self._why_apart:
            order = random.SystemRandom().sample(sides, 2)
            sampled = {side: LaunchGroup([side]).run(inspect=inspect) for side in order}[self._head]
        else:
            wanted = self.pacing.wanted(self._changes(self.case))
            try:
                sampled = LaunchGroup(sides).run(wanted, inspect=inspect)
            except DoesNotFitError:
                self._why_apart = "as two copies do not fit in memory"
                return
            ratio = launch_ratio(sampled.rounds)
            by_cpu = zip(*cpu_times(sampled.rounds), strict=True) if ratio.by_cpu else (None, None)
            for side, seconds in zip(sides, by_cpu, strict=True):
                side.details.setdefault("cpu_samples", []).append(seconds and list(seconds))
        check_withheld(base, self._head)
        check_withheld(self._head, base)
        self._ratios.add_launch(ratio, trial)
        self.pacing.add(sampled, ratio, trial)
        self.launches += 1
        self._trials[trial:] = [sum(self._trials[trial:]) + 1]
        if inspect:
            self._check.compare_kept()

    def _after_failure(self) -> None:
        base, error = self._base, self._head.error
        if base is None:
            return
        if not self._why_apart and not isinstance(base.error, SetupError):
            # The other side may have held the memory or the device that this one needed.
            crowded = base.error or ("out of memory" in str(error) and self.launches)
            if crowded:
                base.error = self._head.error = None
                self._why_apart = "as a side failed while both were loaded"
                return
        if (
            error
            and failure_status(self.case, error) == "skipped"
            and not (base.samples or base.error)
        ):
            try:
                LaunchGroup([base]).run()  # if it runs there, the skip is an error
            except CaseError as failure:
                base.error = failure

    @property
    def _base_runs(self) -> bool:
        return self._base is not None and not self._base.error

    @property
    def _shortfall(self) -> str | None:
        return self.pacing.shortfall(self.launches, self._seconds)

    @property
    def _wrong(self) -> str | None:
        return self._check.wrong if self.launches else None

    def _open(self) -> list[dict[str, Change]]:
        """The sets of metrics that each need a verdict. What is waived must not end the others."""
        changes = self._changes(self.case)
        rest = unwaived(changes, self._terms.waivers)
        stricter = self._terms.stricter
        if stricter is None or any(change.verdict == "regressed" for change in rest.values()):
            return [changes, rest]
        return [changes, rest, self._changes(stricter)]

    def _changes(self, by: Case) -> dict[str, Change]:
        return self._ratios.judged(by, self._budget)
