"""A case's verdict, from the results of its two sides."""

from collections.abc import Collection, Mapping
from statistics import median
from typing import Any

from perfsuite.metrics import (
    is_gated_when_stored,
)
from perfsuite.results.comparison import CaseComparison, Change, Verdict
from perfsuite.results.records import CaseResult, Metric
from perfsuite.verdict.intervals import FEWEST_LAUNCHES, unpaired
from perfsuite.verdict.judge import Plan, case_verdict, effective_threshold, judge


def has_run(result: CaseResult | None) -> bool:
    return result is not None and result.status in ("ok", "failed")


def without_both(base: CaseResult | None, head: CaseResult | None) -> tuple[Verdict, str] | None:
    """The verdict of a case that did not run on both sides."""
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
    return None if has_run(base) else ("added", f"it does not run on the base: {base.reason}")


def conclude(
    base: CaseResult | None,
    head: CaseResult | None,
    verdict: Verdict,
    reason: str | None,
    **more: Any,
) -> CaseComparison:
    named = head or base
    assert named is not None
    return CaseComparison(
        **named.model_dump(include={"id", "workload", "engine", "params", "fingerprint"}),
        verdict=verdict,
        reason=reason,
        broken_budgets=[head.reason or "failed"] if head and head.status == "failed" else [],
        base=base,
        head=head,
        **more,
    )


def explain(changes: Mapping[str, Change], launches: int, *, ended: str) -> str | None:
    """The reason for a regressed or inconclusive case."""
    verdict = case_verdict(changes.values())
    named = {name: change for name, change in changes.items() if change.verdict == verdict}
    if verdict == "regressed":
        return ", ".join(f"{name} {change.ratio - 1:+.1%}" for name, change in named.items())
    if verdict != "inconclusive":
        return None
    if launches < FEWEST_LAUNCHES:
        return f"{ended}, and a verdict needs {FEWEST_LAUNCHES} launches a side, not {launches}"
    return f"{ended} with {' and '.join(named)} undecided after {launches} launches"


def gated_metrics(base: CaseResult, requested: Collection[str]) -> list[str]:
    """Of stored results, which may come from another tool: whatever the base has measured."""
    return [
        name
        for name, metric in base.metrics.items()
        if (name in requested or is_gated_when_stored(name, metric.unit))
        and _launch_figures(metric)
    ]


def compare_stored(
    base: CaseResult | None,
    head: CaseResult | None,
    *,
    gate: Collection[str],
    threshold: float,
    memory_floor: float,
    plan: Plan,
) -> CaseComparison:
    """The unpaired form, for sides that were not measured together."""
    if outcome := without_both(base, head):
        return conclude(base, head, *outcome)
    assert base is not None
    assert head is not None
    if base.fingerprint and head.fingerprint and base.fingerprint != head.fingerprint:
        reason = "its inputs or options differ between the runs, so they did different jobs"
        return conclude(base, head, "inconclusive", reason)
    changes, launches, lost = {}, [], []
    for name in gate:
        unit = base.metrics[name].unit
        before = _launch_figures(base.metrics[name])
        metric = head.metrics.get(name)
        if not (after := _launch_figures(metric) if metric and metric.unit == unit else []):
            lost.append(f"{name} ({unit})")
            continue
        limit = effective_threshold(
            threshold, unit=unit, base=median(before), memory_floor=memory_floor
        )
        estimate = unpaired(before, after)
        changes[name] = judge(estimate, unit=unit, threshold=limit, plan=plan)
        launches.append(estimate.launches)
    if lost or not changes:
        reason = f"HEAD did not measure {', '.join(lost)}" if lost else "no metric can be compared"
        return conclude(base, head, "error", reason, metrics=changes)
    why = explain(changes, min(launches), ended="the stored launches ran out")
    verdict = case_verdict(changes.values())
    return conclude(base, head, verdict, why, metrics=changes, launches=min(launches))


def _launch_figures(metric: Metric) -> list[float]:
    """A zero stands for a figure that was not measured."""
    return [figure for launch in metric.samples if launch and (figure := median(launch)) > 0]
