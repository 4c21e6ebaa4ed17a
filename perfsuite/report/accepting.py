"""The `[[accept]]` entries that would let a failed comparison pass."""

import math
from collections.abc import Iterator, Sequence

from perfsuite.report.repeating import expression_for, is_selectable
from perfsuite.results.comparison import CaseComparison, Comparison
from perfsuite.results.names import COMPARISON, OUTPUTS, STAGE_PREFIX
from perfsuite.verdict.cases import has_run
from perfsuite.verdict.waivers import cost_of, has_another_cause
from perfsuite.verdict.whole import NOTHING_COMPARED, is_the_bases

INVITATION = "If that is intended, add this to the matrix, with your reason:"

_MOST_ENTRIES = 20
# Room for the next run's noise: a share of the change, and points on top. Then rounded up.
_HEADROOM, _POINTS, _STEP = 1.25, 2, 5


def paste_lines(comparison: Comparison) -> str:
    if comparison.base.get("ref") == comparison.head.get("ref"):
        return ""  # the base would have them too
    if not comparison.has_matrix:
        return ""
    ids = [case.id for case in comparison.cases]
    entries = list(_entries(comparison.cases, ids))
    if NOTHING_COMPARED in comparison.errors:
        left = [case for case in comparison.cases if is_the_bases(case) and _is_ours(case)]
        entries += [_entry([case.id], ids, COMPARISON) for case in left[:1]]
    return "\n\n".join(entries[:_MOST_ENTRIES])


def paste_section(cases: Sequence[CaseComparison], ids: Sequence[str]) -> str:
    return with_invitation("\n\n".join(_entries(cases, ids)))


def with_invitation(lines: str) -> str:
    return lines and f"{INVITATION}\n\n{lines}"


def _entries(cases: Sequence[CaseComparison], ids: Sequence[str]) -> Iterator[str]:
    """Give one entry for each cost of a workload, as all its cases probably have one cause."""
    findings: dict[tuple[str, str], dict[str, float]] = {}
    for case in filter(_is_ours, cases):
        for metric, size in _findings(case):
            sizes = findings.setdefault((case.workload, metric), {})
            sizes[case.id] = max(size, sizes.get(case.id, 0))
    for (_, metric), sizes in findings.items():
        percent = math.ceil((100 * max(sizes.values()) * _HEADROOM + _POINTS) / _STEP) * _STEP
        limit = "" if metric in (OUTPUTS, COMPARISON) else f'up_to = "{percent}%"\n'
        yield _entry(list(sizes), ids, metric, limit)


def _findings(case: CaseComparison) -> Iterator[tuple[str, float]]:
    if case.verdict == "wrong":
        yield OUTPUTS, 0
    elif case.verdict == "error" and has_run(case.head):
        yield COMPARISON, 0
    for name, change in case.unwaived.items():
        # What has no interval, or does not look worse, needs more trials and not a waiver.
        is_known = change.fails and change.bound is not None and change.is_past_threshold
        can_be_named = not name.startswith(STAGE_PREFIX)
        if is_known and can_be_named and not has_another_cause(change, case.metrics):
            yield cost_of(name), change.worsening


def _is_ours(case: CaseComparison) -> bool:
    """Say whether perfsuite measured the case. Another tool's has no matrix to paste into."""
    return bool(case.fingerprint and is_selectable(case.id))


def _entry(chosen: Sequence[str], ids: Sequence[str], metric: str, limit: str = "") -> str:
    cases = " or ".join(expression_for(each, ids) for each in chosen)
    return (
        f'[[accept]]\ncases = "{cases}"\nmetric = "{metric}"\n{limit}reason = "why it is worth it"'
    )
