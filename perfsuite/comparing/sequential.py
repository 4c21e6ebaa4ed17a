"""One case on two sides: the verdict of its trials so far, and whether it needs more."""

from pathlib import Path

from perfsuite.comparing.explain import explain
from perfsuite.comparing.terms import Terms
from perfsuite.comparing.trials import Trials
from perfsuite.comparing.withheld import hint_at_withheld
from perfsuite.errors import SetupError
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.observations import failure_status
from perfsuite.results.comparison import Acceptance, CaseComparison, Change, Verdict
from perfsuite.results.names import COMPARISON
from perfsuite.results.records import CaseResult
from perfsuite.verdict import cases
from perfsuite.verdict.budgets import broken_budgets
from perfsuite.verdict.judge import ErrorBudget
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
        self.case = head.case
        self.subjects = (base, head) if base else None
        self._planned = budget
        self._terms = terms or Terms()
        self.trials = Trials(base, head, budget, self._terms)
        self._base, self._head = self.trials.base, self.trials.head
        self.observations = [each for each in (self._base, self._head) if each]

    @property
    def has_outcome(self) -> bool:
        """False until HEAD has run or failed, and the base with it if it can."""
        ran_alone = not self.trials.base_runs and self._head.samples
        return bool(self._head.error or self.trials.launches or ran_alone)

    @property
    def finished(self) -> bool:
        if (
            self._head.error
            or self._wrong
            or (self.trials.launches and not self.trials.changes(self.case))
        ):
            return True
        if not self.trials.base_runs:
            return bool(self._head.samples)
        sets = (each.values() for each in self._open())
        return self._rule.is_finished(
            sets, self.trials.count, self.trials.seconds, may_pass=not self._shortfall
        )

    @property
    def suspicion(self) -> float:
        """How much worse its worst metric looks, as a multiple of the threshold."""
        changes = unwaived(self.trials.changes(self.case), self._terms.waivers).values()
        return max((each.worsening / (each.threshold or 1) for each in changes), default=0)

    @property
    def seconds_to_go(self) -> float:
        """An estimate."""
        planned = self.trials.pacing.seconds_to_go(
            self.trials.changes(self.case), self.trials.launches
        )
        if planned is None:
            planned = self.trials.latest_seconds * max(
                1, self._budget.trials_to_confirm - self.trials.launches
            )
        return max(0, min(planned, self.case.settings.compare_time - self.trials.seconds))

    def advance(self) -> None:
        self.trials.add()

    def outcome(self, not_compared: str | None = None) -> CaseComparison:
        """`not_compared` tells of a change that bears on the case, and that the sides lack."""
        if not self.has_outcome:
            reason = "the run ended before it was measured"
            return CaseComparison(**self.case.identity(), verdict="error", reason=reason)
        head = self._head.result()
        ran = self._base is not None and (self._base.samples or self._base.error)
        base = self._base.result() if self._base and ran else None
        changes = {} if cases.without_both(base, head) else self.trials.changes(self.case)
        verdict, why = self._verdict(base, head, changes)
        notes = self._notes(base, head, verdict, compared=bool(changes))
        if not_compared and verdict in ("wrong", "regressed", "error"):
            notes.append(not_compared)
        elif not_compared:
            verdict, why = "error", not_compared
        return cases.conclude(
            None if self._terms.on_trial and verdict in cases.UNPAIRED else base,
            head,
            verdict,
            why,
            waivers=self._terms.waivers,
            accepted=[
                *(self.trials.check.accepted() if changes else ()),
                *self._excused(head, changes),
            ],
            metrics=changes,
            inputs=self.trials.inputs() if changes else [],
            launches=self.trials.launches,
            trials=self.trials.sizes,
            calls=self.trials.pacing.calls or None,
            tests=None if self._budget == self._planned else self._budget.tests,
            duration=self.trials.seconds or None,
            open=not self.finished,
            notes=notes,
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
        ended = self._rule.why_undecided(self.trials.count)
        verdict, why = cases.by_changes(
            changes,
            self._terms.waivers,
            self.trials.count,
            ended=ended,
            unit="trials",
            lacking=self._shortfall,
        )
        if verdict == "inconclusive" and (lacking := self.trials.lacking_calls):
            return verdict, f"{'; '.join(lacking.values())}. Raise `compare_time` or `min_samples`."
        return verdict, why

    def _excused(self, head: CaseResult, changes: dict[str, Change]) -> list[Acceptance]:
        """What the base's limits would have failed."""
        stricter, loosened = self._terms.stricter, self._terms.loosened
        if stricter is None:
            return []
        if self._head.error:
            was_required = failure_status(stricter, self._head.error) == "error"
            is_excused = head.status == "skipped" and was_required and not self.trials.base_runs
            return [excuse(COMPARISON, str(head.reason), loosened)] if is_excused else []
        broken = [] if head.status == "failed" else broken_budgets(head.metrics, stricter.budget)
        found = [excuse("budget", text, loosened) for text in broken]
        return found + excuse_changes(
            changes, self.trials.changes(stricter) if changes else {}, loosened
        )

    def _notes(
        self, base: CaseResult | None, head: CaseResult, verdict: Verdict, *, compared: bool
    ) -> list[str]:
        notes = [f"HEAD's matrix has loosened {change}" for change in self._terms.loosened]
        notes += [*self.trials.check.notes, *head.notes]
        for side in self.observations:
            if side.error and (hint := hint_at_withheld(side)) and hint not in notes:
                notes.append(hint)
            if (amendment := side.subject.side.amendment) and amendment.kept:
                where = "HEAD" if side is self._head else "the base"
                kept = ", ".join(amendment.kept)
                notes.append(
                    f"{where} does not ask for {kept}, but has it, as it cannot load without"
                )
        if not (self._base and base and compared):
            return notes
        builds = [side.details.get("builds") for side in (base, head)]
        if all(builds) and builds[0] != builds[1]:
            notes.append(
                "the sides run different builds of the model, so build variance is included"
            )
        notes += [f"on the base: {text}" for text in self._base.disturbances]
        if self.trials.why_apart:
            notes.append(f"launches alternated instead of calls, {self.trials.why_apart}")
        if (
            verdict in ("regressed", "improved")
            and self.trials.count < self._budget.trials_to_confirm
        ):
            notes.append("time ran out before enough trials to rule out a streak of slow processes")
        return notes

    def explained(self, outcome: CaseComparison, traces: Path) -> CaseComparison:
        if self._base is None:
            return outcome
        return explain(
            outcome, self._base, self._head, together=not self.trials.why_apart, traces=traces
        )

    @property
    def _budget(self) -> ErrorBudget:
        return self.trials.budget

    @property
    def _rule(self) -> UntilDecided:
        return UntilDecided(self._budget, self.case.settings.compare_time)

    @property
    def _shortfall(self) -> str | None:
        return self.trials.pacing.shortfall(self.trials.launches, self.trials.seconds)

    @property
    def _wrong(self) -> str | None:
        return self.trials.check.wrong if self.trials.launches else None

    def _open(self) -> list[dict[str, Change]]:
        """The sets of metrics that each need a verdict. What is waived must not end the others."""
        lacking = self.trials.lacking_calls  # more trials would not help those
        changes = {k: v for k, v in self.trials.changes(self.case).items() if k not in lacking}
        rest = unwaived(changes, self._terms.waivers)
        stricter = self._terms.stricter
        if stricter is None or any(change.verdict == "regressed" for change in rest.values()):
            return [changes, rest]
        return [changes, rest, self.trials.changes(stricter)]
