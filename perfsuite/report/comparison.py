"""A comparison as plain text, worst first."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfsuite.base.text import printable
from perfsuite.report.accepting import paste_lines, with_invitation
from perfsuite.report.capacity import capacity_change
from perfsuite.report.causes import cause_sections
from perfsuite.report.changes import HEADER, case_rows, leading_metric, reason_beyond_rows
from perfsuite.report.repeating import REPEAT, repeating_comparison
from perfsuite.report.terminal import remarks, render_table, tally
from perfsuite.results.comparison import (
    CaseComparison,
    Comparison,
    PackageChange,
    Reach,
    values_text,
    versions_text,
)
from perfsuite.verdict.waivers import describe

_WORST_FIRST = (
    "wrong",
    "regressed",
    "error",
    "inconclusive",
    "accepted",
    "improved",
    "added",
    "removed",
    "skipped",
    "unchanged",
    "untouched",
)
_MOST_NAMED = 20
_ACCOUNTS = {"used": "used by a case", "applied": "applied", "unreached": "out of reach"}


def worst_first(comparison: Comparison) -> list[CaseComparison]:
    return sorted(comparison.cases, key=_severity)


def table_rows(cases: list[CaseComparison]) -> list[list[str]]:
    return [row for case in cases for row in case_rows(case)]


def repeat_command(comparison: Comparison) -> str:
    return repeating_comparison(comparison, [case.id for case in worst_first(comparison)])


def heading(comparison: Comparison) -> str:
    return f"{_side(comparison.head)} against {_side(comparison.base)}"


def package_text(change: PackageChange) -> str:
    return f"{change.name} {versions_text(change)}"


def difference_lines(comparison: Comparison) -> list[str]:
    cases: dict[str, list[str]] = defaultdict(list)
    for case in comparison.cases:
        for each in case.differences:
            cases[f"{each.key} {values_text(each)}"].append(case.id)
    lines = [
        f"{ids[0]}{f' and {len(ids) - 1} more' if ids[1:] else ''}: {text}"
        for text, ids in cases.items()
    ]
    lists = {
        "Model files": comparison.model_files,
        "Packages": list(map(package_text, comparison.packages)),
    }
    lines += [f"{title}: {_some(names)}" for title, names in lists.items() if names]
    lines += [f"Files: {_account(comparison)}"] * bool(comparison.files)
    return lines + _reach(comparison.reach)


def _reach(reach: Reach) -> list[str]:
    ran, missed = (sum(map(len, lines.values())) for lines in (reach.ran, reach.missed))
    if not ran + missed:
        return []
    # Rounded down, so that 100% means every line.
    text = f"Lines of Python: {ran + missed} changed, of which the cases ran {ran}"
    text += f" ({100 * ran // (ran + missed)}%)"
    most_first = sorted(reach.missed, key=lambda file: -len(reach.missed[file]))
    files = [f"{file} ({len(reach.missed[file])})" for file in most_first]
    return [f"{text}. Missed in: {_some(files)}" if files else text]


def _account(comparison: Comparison) -> str:
    counts: Counter[str] = Counter(each.account for each in comparison.files)
    parts = (
        f"{counts[account]} {words}" for account, words in _ACCOUNTS.items() if counts[account]
    )
    return f"{len(comparison.files)} changed, of which {', '.join(parts)}"


def headline(comparison: Comparison) -> str:
    counts = tally(case.verdict for case in worst_first(comparison))
    return f"not compared in full: {counts}" if counts and comparison.errors else counts


def _some(names: list[str]) -> str:
    more = f", and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def comparison_remarks(cases: list[CaseComparison]) -> list[str]:
    budgets = (f"{case.id}: {text}" for case in cases for text in case.broken_budgets)
    in_part = (case for case in cases if case.accepted and case.verdict != "accepted")
    accepted = (f"{case.id}: {describe(case.accepted)}" for case in in_part)
    served = [f"{case.id}: {text}" for case in cases for text in capacity_change(case)]
    cases = [case.model_copy(update={"reason": reason_beyond_rows(case)}) for case in cases]
    return [*map(printable, [*budgets, *served]), *remarks(cases), *map(printable, accepted)]


def comparison_report(comparison: Comparison, *, width: int) -> str:
    cases = worst_first(comparison)
    table = render_table(HEADER, table_rows(cases), width=width, text_columns=3, lead=2)
    differing = difference_lines(comparison)
    parts = [
        printable(heading(comparison)),
        table if cases else "",
        "\n".join(comparison_remarks(cases)),
        *(_explained(case) for case in cases if case.causes or case.explanation),
        printable("\n  ".join(["What differs between the sides:", *differing]))
        if differing
        else "",
        "\n".join(printable(f"warning: {text}") for text in warnings(comparison)),
        "\n".join(printable(f"error: {text}") for text in comparison.errors),
        with_invitation(paste_lines(comparison)),
        headline(comparison) or "Nothing was measured.",
        printable(f"{REPEAT}\n  {command}") if (command := repeat_command(comparison)) else "",
    ]
    return "\n\n".join(filter(None, parts))


def _explained(case: CaseComparison) -> str:
    traces = case.explanation.traces if case.explanation else []
    sections = ["\n  ".join([f"{title}:", *lines]) for title, lines in cause_sections(case)]
    where = f"\n  traces in {Path(traces[0]).parent}" if traces else ""
    return printable("\n\n".join(sections) + where)


def warnings(comparison: Comparison) -> list[str]:
    found = list(comparison.warnings)
    if undecided := [case.id for case in comparison.cases if case.verdict == "inconclusive"]:
        found.append(f"inconclusive, so a regression is not ruled out: {', '.join(undecided)}")
    compared = any(case.metrics or case.verdict == "untouched" for case in comparison.cases)
    if comparison.cases and not (comparison.errors or compared):
        found.append("no case was compared on both sides")
    return found


def _side(label: Mapping[str, Any]) -> str:
    ref, commit = label.get("ref", "?"), label.get("commit") or ""
    name = "the working tree" if ref == "." else str(ref)
    if ref != "." and commit and not commit.startswith(ref):
        name += f" ({commit[:8]})"
    return f"{name} with {', '.join(label['with'])}" if label.get("with") else name


def _severity(case: CaseComparison) -> tuple[int, float]:
    leading = leading_metric(case)
    size = abs(math.log(leading[1].ratio)) if leading else 0
    return 0 if case.broken_budgets else _WORST_FIRST.index(case.verdict), -size
