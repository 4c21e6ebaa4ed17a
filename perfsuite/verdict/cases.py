"""A case's verdict, from the results of its two sides."""

from collections.abc import Mapping, Sequence
from typing import Any

from perfsuite.results.comparison import Acceptance, CaseComparison, Change, Verdict
from perfsuite.results.names import COMPARISON
from perfsuite.results.records import CaseResult
from perfsuite.verdict import waivers as waiving
from perfsuite.verdict.exit_codes import ExitCode, case_exit_code
from perfsuite.verdict.intervals import FEWEST_LAUNCHES
from perfsuite.verdict.judge import case_verdict
from perfsuite.verdict.waivers import Waivers

# These fail only where nothing else is compared, so only then do they need a waiver.
UNPAIRED = ("added", "removed", "skipped")


def has_run(result: CaseResult | None) -> bool:
    return result is not None and result.status in ("ok", "failed")


def without_both(base: CaseResult | None, head: CaseResult | None) -> tuple[Verdict, str] | None:
    """Give the verdict of a case that did not run on both sides, or None if it did."""
    if head is None:
        return "removed", "only the base has this case"
    if head.status == "error":
        return "error", head.reason or "it failed on HEAD"
    if head.status == "skipped":
        if has_run(base):
            return "error", f"it ran on the base and is skipped on HEAD: {head.reason}"
        return "skipped", head.reason or "it is skipped on HEAD"
    if base is None:
        return "added", "only HEAD has this case"
    return None if has_run(base) else ("error", f"it does not run on the base: {base.reason}")


def by_changes(
    changes: Mapping[str, Change],
    waivers: Waivers,
    count: int,
    *,
    ended: str,
    unit: str = "launches",
    lacking: str | None = None,
) -> tuple[Verdict, str | None]:
    """Judge the metrics that no waiver covers. A case that is `lacking` something cannot pass."""
    changes = waiving.unwaived(changes, waivers)
    verdict = case_verdict(changes.values())
    named = {name: change for name, change in changes.items() if change.verdict == verdict}
    failing = [_failure(name, change, waivers) for name, change in named.items() if change.fails]
    if verdict == "regressed":
        return verdict, ", ".join(failing)
    if verdict != "inconclusive":
        return ("inconclusive", f"{ended} before {lacking}") if lacking else (verdict, None)
    if count < FEWEST_LAUNCHES:
        why = f"{ended}, and a verdict needs {FEWEST_LAUNCHES} {unit} a side, not {count}"
    else:
        why = f"{ended} with {' and '.join(named)} undecided after {count} {unit}"
        if any(change.awaits_confirmation for change in named.values()):
            why += ", too few to confirm what they show"
    return verdict, f"{why}: {', '.join(failing)}" if failing and count >= FEWEST_LAUNCHES else why


def _failure(name: str, change: Change, waivers: Waivers) -> str:
    allowed = waiving.allowance(name, waivers)
    beyond = f" (beyond the {allowed * 100:.4g}% that is accepted)" if allowed else ""
    if change.is_undecided and not change.awaits_confirmation and change.bound:
        beyond += f" (it may be {change.worst:.0%} worse, which is past its ceiling)"
    return waiving.finding(name, change) + beyond


def conclude(
    base: CaseResult | None,
    head: CaseResult | None,
    verdict: Verdict,
    reason: str | None,
    *,
    waivers: Waivers = (),
    accepted: Sequence[Acceptance] = (),
    **more: Any,
) -> CaseComparison:
    """Make the case's record, with its waivers. `accepted` is what the caller has let pass."""
    named = head or base
    assert named is not None
    found = [*accepted, *waiving.waive_changes(more.get("metrics", {}), waivers)]
    if verdict in UNPAIRED or (verdict == "error" and has_run(head)):
        found += waiving.waive(COMPARISON, reason or verdict, waivers)
    outcome = CaseComparison(
        **named.model_dump(include={"id", "workload", "engine", "params", "varied", "fingerprint"}),
        verdict=verdict,
        reason=reason,
        accepted=found,
        broken_budgets=[head.reason or "failed"] if head and head.status == "failed" else [],
        base=base,
        head=head,
        **more,
    )
    if verdict in UNPAIRED and not accepted:
        return outcome
    return as_accepted(outcome)


def as_accepted(case: CaseComparison) -> CaseComparison:
    """Mark the case as accepted, if something was accepted and nothing else fails."""
    unwaived_error = case.verdict == "error" and COMPARISON not in {a.metric for a in case.accepted}
    if not case.accepted or case.verdict == "wrong" or unwaived_error:
        return case
    passing = case.model_copy(
        update={"verdict": "accepted", "reason": waiving.describe(case.accepted)}
    )
    if case_exit_code(passing, strict=False) == ExitCode.PASSED:
        return passing
    if case.verdict in ("unchanged", "improved"):  # of the metrics that were not waived
        return case.model_copy(update={"verdict": case_verdict(case.metrics.values())})
    return case
