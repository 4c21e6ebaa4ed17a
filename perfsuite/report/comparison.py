"""A comparison as plain text, worst first."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfsuite.base.text import printable
from perfsuite.base.units import more_is_better
from perfsuite.report.accepting import paste_lines, with_invitation
from perfsuite.report.causes import cause_lines
from perfsuite.report.terminal import remarks, render_table, tally
from perfsuite.results.comparison import CaseComparison, Change, Comparison, PackageChange
from perfsuite.verdict.waivers import describe, difference_text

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


HEADER = ["case", "verdict", "metric", "change", "interval", "calls"]


def worst_first(comparison: Comparison) -> list[CaseComparison]:
    return sorted(comparison.cases, key=_severity)


def heading(comparison: Comparison) -> str:
    return f"{_side(comparison.head)} against {_side(comparison.base)}"


def package_text(change: PackageChange) -> str:
    return f"{change.name} {change.base or 'absent'} -> {change.head or 'absent'}"


def difference_lines(comparison: Comparison) -> list[str]:
    """What the sides do not have in common."""
    cases: dict[str, list[str]] = defaultdict(list)
    for case in comparison.cases:
        for each in case.differences:
            cases[f"{each.key} {_value(each.base)} -> {_value(each.head)}"].append(case.id)
    lines = [
        f"{ids[0]}{f' and {len(ids) - 1} more' if ids[1:] else ''}: {text}"
        for text, ids in cases.items()
    ]
    lists = {
        "Model files": comparison.model_files,
        "Packages": list(map(package_text, comparison.packages)),
    }
    return lines + [f"{title}: {_some(names)}" for title, names in lists.items() if names]


def headline(comparison: Comparison) -> str:
    counts = tally(case.verdict for case in worst_first(comparison))
    return f"not compared in full: {counts}" if counts and comparison.errors else counts


def _value(value: object) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)


def _some(names: list[str]) -> str:
    more = f", and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def comparison_remarks(cases: list[CaseComparison]) -> list[str]:
    budgets = (f"{case.id}: {text}" for case in cases for text in case.broken_budgets)
    in_part = (case for case in cases if case.accepted and case.verdict != "accepted")
    accepted = (f"{case.id}: {describe(case.accepted)}" for case in in_part)
    return [*map(printable, budgets), *remarks(cases), *map(printable, accepted)]


def comparison_report(comparison: Comparison, *, width: int) -> str:
    cases = worst_first(comparison)
    table = render_table(HEADER, map(comparison_row, cases), width=width)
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
    ]
    return "\n\n".join(filter(None, parts))


def _explained(case: CaseComparison) -> str:
    traces = case.explanation.traces if case.explanation else []
    lines = [*cause_lines(case), *([f"traces in {Path(traces[0]).parent}"] if traces else [])]
    return printable("\n  ".join([f"Where the time of {case.id} went:", *lines]))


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


def leading_metric(case: CaseComparison) -> tuple[str, Change] | None:
    """The first metric that accounts for the case's verdict. Latency comes before the others."""
    metrics = sorted(case.metrics.items(), key=lambda item: item[0] != "latency")
    accepted = {each.metric for each in case.accepted}
    telling = (
        *(item for item in metrics if item[1].fails and item[0] not in accepted),
        *(item for item in metrics if case.verdict == "accepted" and item[0] in accepted),
        *(item for item in metrics if item[1].verdict == case.verdict),
    )
    return next(iter([*telling, *metrics]), None)


def _severity(case: CaseComparison) -> tuple[int, float]:
    leading = leading_metric(case)
    size = abs(math.log(leading[1].ratio)) if leading else 0
    return 0 if case.broken_budgets else _WORST_FIRST.index(case.verdict), -size


def comparison_row(case: CaseComparison) -> list[str]:
    leading = leading_metric(case)
    if leading is None:
        return [case.id, case.verdict, "-", "-", "-", "-"]
    name, change = leading
    interval = _interval(change) if change.difference is None else "-"
    return [case.id, case.verdict, name, size_text(change), interval, str(case.calls or "-")]


def size_text(change: Change) -> str:
    return change_text(change.ratio) if change.difference is None else difference_text(change)


def _interval(change: Change) -> str:
    if change.low is None or change.high is None:
        return "-"
    if change.verdict in ("regressed", "improved") or change.bound is None:
        ends = [change.low, change.high]
        as_factors = not all(0.5 < end < 2 for end in ends)
        return " to ".join(f"x{end:.3g}" if as_factors else change_text(end) for end in ends)
    is_a_gain = more_is_better(change.unit, change.better)
    return f"{'above' if is_a_gain else 'below'} {change_text(change.bound)}"


def change_text(ratio: float) -> str:
    if 0.5 < ratio < 2:
        return f"{ratio - 1:+.1%}"
    return f"x{ratio:.3g}"
