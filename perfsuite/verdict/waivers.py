"""What a case's waivers, and the limits that HEAD has loosened, let pass."""

import math
from collections.abc import Mapping, Sequence

from perfsuite.base.units import format_quantity
from perfsuite.results.comparison import Acceptance, Change
from perfsuite.results.records import StoredWaiver

Waivers = Sequence[StoredWaiver]

_SAME_COST = {"throughput": "latency"}


def cost_of(metric: str) -> str:
    """Return a name that is the same for metrics whose waivers cover each other."""
    return _SAME_COST.get(metric, metric)


def finding(metric: str, change: Change) -> str:
    if change.difference is not None:
        return f"{metric} {difference_text(change)} a call"
    return f"{metric} {change.ratio - 1:+.1%}"


def difference_text(change: Change) -> str:
    difference = change.difference or 0
    return ("-" if difference < 0 else "+") + format_quantity(abs(difference), change.unit)


def waive(metric: str, found: str, waivers: Waivers) -> list[Acceptance]:
    """Accept a finding that has no size: one about outputs, or about the comparison itself."""
    named = (each for each in waivers if each.metric == metric)
    return [Acceptance(metric=metric, finding=found, reason=w.reason, waiver=w) for w in named]


def waive_changes(changes: Mapping[str, Change], waivers: Waivers) -> list[Acceptance]:
    return [
        Acceptance(metric=name, finding=finding(name, change), reason=each.reason, waiver=each)
        for name, change in changes.items()
        if change.fails
        for each in _covering(name, changes, waivers)
    ]


def has_another_cause(change: Change, changes: Mapping[str, Change]) -> bool:
    """Say whether the change only shows again what another failing one does."""
    return any(each.fails and cost_of(k) == change.explained_by for k, each in changes.items())


def _covering(name: str, changes: Mapping[str, Change], waivers: Waivers) -> list[StoredWaiver]:
    def is_allowed(metric: str) -> bool:
        change, allowed = changes[metric], allowance(metric, waivers)
        # An inconclusive change must still rule out its ceiling, on top of what is allowed.
        most = (1 + allowed) * (1 + max(change.ceiling or 0, change.threshold or 0)) - 1
        return change.worsening <= allowed and not (change.is_undecided and change.worst > most)

    if is_allowed(name) and (own := _counting(name, waivers)):
        return own
    leader = changes[name].explained_by
    if leader and all(is_allowed(each) for each in changes if cost_of(each) == leader):
        return _counting(leader, waivers)
    return []


def allowance(metric: str, waivers: Waivers) -> float:
    """Return how much worse the metric may get. Several commits' accepted costs compound."""
    return math.prod(1 + (each.up_to or 0) for each in _counting(metric, waivers)) - 1


def unwaived(changes: Mapping[str, Change], waivers: Waivers) -> dict[str, Change]:
    waived = {each.metric for each in waive_changes(changes, waivers)}
    return {name: change for name, change in changes.items() if name not in waived}


def excuse(metric: str, found: str, loosened: Sequence[str]) -> Acceptance:
    reason = f"HEAD's matrix has loosened {', '.join(loosened)}"
    return Acceptance(metric=metric, finding=found, reason=reason)


def excuse_changes(
    changes: Mapping[str, Change], by_old_limits: Mapping[str, Change], loosened: Sequence[str]
) -> list[Acceptance]:
    return [
        excuse(name, finding(name, change), loosened)
        for name, change in by_old_limits.items()
        if change.fails and not (name in changes and changes[name].fails)
    ]


def describe(accepted: Sequence[Acceptance]) -> str:
    findings: dict[str, dict[str, None]] = {}
    for each in accepted:
        limit = each.waiver and each.waiver.up_to
        why = f"accepted up to {limit * 100:g}%" if limit else "accepted"
        findings.setdefault(f"{why}: {each.reason}", {})[each.finding] = None
    return "; ".join(f"{', '.join(found)} ({why})" for why, found in findings.items())


def _counting(metric: str, waivers: Waivers) -> list[StoredWaiver]:
    """Return each commit's widest waiver for the metric."""
    named = [each for each in waivers if cost_of(each.metric) == cost_of(metric)]
    return list({w.commit: w for w in sorted(named, key=lambda w: w.up_to or 0)}.values())
