"""Turns a case's trials into its verdict, with the reason and the notes."""

from perfsuite.base.units import rough_duration
from perfsuite.comparing.deciding.planner import Company
from perfsuite.comparing.deciding.trials import CaseTrials
from perfsuite.comparing.withheld import hint_at_withheld
from perfsuite.errors import SetupError
from perfsuite.measuring.observations import failure_status
from perfsuite.results.comparison import Acceptance, CaseComparison, Change, Verdict
from perfsuite.results.names import COMPARISON
from perfsuite.results.records import CaseResult
from perfsuite.verdict import cases
from perfsuite.verdict.budgets import broken_budgets
from perfsuite.verdict.stopping import MAX_TRIALS
from perfsuite.verdict.waivers import excuse, excuse_changes


def outcome_of(trials: CaseTrials, not_compared: str | None = None) -> CaseComparison:
    """Make the case's verdict. `not_compared` describes a change that the sides did not get."""
    if not trials.has_outcome:
        reason = "the run ended before it was measured"
        return CaseComparison(**trials.case.identity(), verdict="error", reason=reason)
    evidence, terms, head = trials.evidence, trials.pair.terms, trials.head.result()
    has_base_run = trials.base and (trials.base.launches or trials.base.error)
    base = trials.base.result() if trials.base and has_base_run else None
    changes = {} if cases.without_both(base, head) else evidence.changes
    verdict, why = _verdict(trials, base, head, changes)
    notes = _notes(trials, head) + (_notes_on_both(trials, base, head, verdict) if changes else [])
    if not_compared and verdict in ("wrong", "regressed", "error"):
        notes.append(not_compared)
    elif not_compared:
        verdict, why = "error", not_compared
    return cases.conclude(
        None if terms.may_be_new and verdict in cases.UNPAIRED else base,
        head,
        verdict,
        why,
        waivers=terms.waivers,
        accepted=[*(trials.check.accepted() if changes else ()), *_excused(trials, head, changes)],
        metrics=changes,
        inputs=evidence.inputs() if changes else [],
        launches=evidence.launches,
        trials=list(map(len, evidence.trials)),
        calls=sum(each.calls for each in evidence.summaries) or None,
        tests=None if evidence.budget == evidence.planned_budget else evidence.budget.tests,
        duration=trials.seconds or None,
        open=not trials.is_finished,
        notes=notes,
    )


def _verdict(
    trials: CaseTrials, base: CaseResult | None, head: CaseResult, changes: dict[str, Change]
) -> tuple[Verdict, str | None]:
    terms, count = trials.pair.terms, len(trials.evidence.trials)
    if trials.wrong:
        return "wrong", trials.wrong
    if trials.base and isinstance(trials.base.error, SetupError) and head.status != "error":
        return "error", f"the base cannot be trusted: {trials.base.error}"
    if terms.may_be_new and base and cases.has_run(head) and not cases.has_run(base):
        return "added", f"only HEAD has this case, and on the base: {base.reason}"
    if partial := cases.without_both(base, head):
        return partial
    if not changes:
        return "error", "none of the gated metrics was measured on both sides"
    ended = trials.rule.why_undecided(count)
    verdict, why = cases.by_changes(
        changes, terms.waivers, count, ended=ended, unit="trials", lacking=trials.shortfall
    )
    if verdict == "inconclusive" and (lacking := trials.evidence.lacking_calls):
        return verdict, f"{'; '.join(lacking.values())}. Raise `compare_time` or `min_samples`."
    if verdict == "inconclusive" and trials.is_suspect:
        return verdict, f"{why}. {_what_it_needs(trials)}"
    return verdict, why


def _what_it_needs(trials: CaseTrials) -> str:
    if len(trials.evidence.trials) >= MAX_TRIALS:
        return "More time would not help: use a quieter machine, or raise the limits"
    needed = max(trials.seconds_needed(Company()), trials.seconds_to_an_interval)
    key = "`compare_time`" if trials.has_spent_its_time else "--time-budget"
    return f"It needs about {rough_duration(needed)} more, so raise {key}"


def _excused(trials: CaseTrials, head: CaseResult, changes: dict[str, Change]) -> list[Acceptance]:
    """List what passes only because HEAD has loosened the base's limits."""
    stricter, loosened = trials.pair.terms.stricter, trials.pair.terms.loosened
    if stricter is None:
        return []
    if trials.head.error:
        was_required = failure_status(stricter, trials.head.error) == "error"
        is_excused = head.status == "skipped" and was_required and not trials.base_runs
        return [excuse(COMPARISON, str(head.reason), loosened)] if is_excused else []
    broken = [] if head.status == "failed" else broken_budgets(head.metrics, stricter.budget)
    by_old_limits = trials.evidence.judged_by(stricter) if changes else {}
    found = [excuse("budget", text, loosened) for text in broken]
    return found + excuse_changes(changes, by_old_limits, loosened)


def _notes(trials: CaseTrials, head: CaseResult) -> list[str]:
    notes = [f"HEAD's matrix has loosened {change}" for change in trials.pair.terms.loosened]
    notes += [*trials.check.notes, *head.notes]
    for side in trials.sides:
        if side.error and (hint := hint_at_withheld(side)) and hint not in notes:
            notes.append(hint)
        if (amendment := side.subject.setup.amendment) and amendment.kept:
            where, kept = "HEAD" if side is trials.head else "the base", ", ".join(amendment.kept)
            notes.append(f"{where} does not ask for {kept}, but has it, as it cannot load without")
    return notes


def _notes_on_both(
    trials: CaseTrials, base: CaseResult | None, head: CaseResult, verdict: Verdict
) -> list[str]:
    notes, evidence = [], trials.evidence
    builds = [side and side.details.get("builds") for side in (base, head)]
    if all(builds) and builds[0] != builds[1]:
        notes.append("the sides run different builds of the model, so build variance is included")
    notes += [f"on the base: {text}" for text in trials.sides[0].disturbances]
    notes += trials.shortcuts.notes
    if evidence.is_newly_cached:
        notes.append("only HEAD's call looks cached, so both sides' first calls were compared")
    if evidence.has_unlike_answers:
        notes.append("where the sides' answers differed in length, they were compared by token")
    if trials.why_apart:
        notes.append(f"launches alternated instead of calls, {trials.why_apart}")
    is_unconfirmed = len(evidence.trials) < evidence.budget.trials_to_confirm
    if verdict in ("regressed", "improved") and is_unconfirmed:
        notes.append("time ran out before enough trials to rule out a streak of slow processes")
    return notes
