"""The `[[accept]]` entries that would let a failed comparison pass."""

import math
from collections.abc import Iterator, Sequence

from perfsuite.matrix.metrics import find_metric
from perfsuite.report.repeating import expression_for, is_selectable
from perfsuite.results.comparison import CaseComparison, Comparison
from perfsuite.results.names import COMPARISON, OUTPUTS
from perfsuite.verdict.cases import has_run
from perfsuite.verdict.waivers import cost_of
from perfsuite.verdict.whole import NOTHING_COMPARED, is_the_bases

INVITATION = "If that is intended, add this to the matrix, with your reason:"

_MOST_ENTRIES = 20
# Room for the next run's noise: a share of the change, and points on top. Then rounded up.
_HEADROOM, _POINTS, _STEP = 1.25, 2, 5


def paste_lines(comparison: Comparison) -> str:
    if comparison.base.get("ref") == comparison.head.get("ref"):
        return ""  # the base would have them too
    ids = [case.id for case in comparison.cases]
    entries = list(_entries(comparison.cases, ids))
    if NOTHING_COMPARED in comparison.errors:
        left = [case for case in comparison.cases if is_the_bases(case) and _is_ours(case)]
        entries += [_entry(case.id, ids, COMPARISON) for case in left[:1]]
    return "\n\n".join(entries[:_MOST_ENTRIES])


def paste_section(cases: Sequence[CaseComparison], ids: Sequence[str]) -> str:
    return with_invitation("\n\n".join(_entries(cases, ids)))


def with_invitation(lines: str) -> str:
    return lines and f"{INVITATION}\n\n{lines}"


def _entries(cases: Sequence[CaseComparison], ids: Sequence[str]) -> Iterator[str]:
    for case in filter(_is_ours, cases):
        if case.verdict == "wrong":
            yield _entry(case.id, ids, OUTPUTS)
        elif case.verdict == "error" and has_run(case.head):
            yield _entry(case.id, ids, COMPARISON)
        failing = [(c.worsening, n) for n, c in case.unwaived.items() if c.fails and find_metric(n)]
        for metric, worst in {cost_of(name): size for size, name in sorted(failing)}.items():
            percent = math.ceil((100 * worst * _HEADROOM + _POINTS) / _STEP) * _STEP
            yield _entry(case.id, ids, metric, f'up_to = "{percent}%"\n')


def _is_ours(case: CaseComparison) -> bool:
    """Say whether perfsuite measured the case. Another tool's has no matrix to paste into."""
    return bool(case.fingerprint and is_selectable(case.id))


def _entry(case_id: str, ids: Sequence[str], metric: str, limit: str = "") -> str:
    cases = expression_for(case_id, ids)
    return (
        f'[[accept]]\ncases = "{cases}"\nmetric = "{metric}"\n{limit}reason = "why it is worth it"'
    )
