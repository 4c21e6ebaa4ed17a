"""A comparison as plain text, worst first."""

import math
from collections.abc import Mapping
from typing import Any

from perfsuite.metrics import more_is_better
from perfsuite.report.terminal import printable, remarks, render_table, tally
from perfsuite.results.comparison import CaseComparison, Change, Comparison

_WORST_FIRST = (
    "wrong",
    "regressed",
    "error",
    "inconclusive",
    "improved",
    "added",
    "removed",
    "skipped",
    "unchanged",
)
_MOST_PACKAGES = 20


def comparison_report(comparison: Comparison, *, width: int) -> str:
    cases = sorted(comparison.cases, key=_severity)
    heading = f"{_side(comparison.head)} against {_side(comparison.base)}"
    table = render_table(
        ["case", "verdict", "metric", "change", "interval"], map(_row, cases), width=width
    )
    details = remarks(cases) + [
        printable(f"{case.id}: {text}") for case in cases for text in case.broken_budgets
    ]
    packages = [
        f"{p.name} {p.base or 'absent'} -> {p.head or 'absent'}" for p in comparison.packages
    ]
    if len(packages) > _MOST_PACKAGES:
        packages[_MOST_PACKAGES:] = [f"and {len(packages) - _MOST_PACKAGES} more"]
    parts = [
        printable(heading),
        table if cases else "",
        "\n".join(details),
        printable(f"Packages: {', '.join(packages)}") if packages else "",
        "\n".join(printable(f"warning: {text}") for text in _warnings(comparison)),
        tally(case.verdict for case in cases) or "Nothing was measured.",
    ]
    return "\n\n".join(filter(None, parts))


def _warnings(comparison: Comparison) -> list[str]:
    warnings = list(comparison.warnings)
    if undecided := [case.id for case in comparison.cases if case.verdict == "inconclusive"]:
        warnings.append(f"inconclusive, so a regression is not ruled out: {', '.join(undecided)}")
    if comparison.cases and not any(case.metrics for case in comparison.cases):
        warnings.append("no case was compared on both sides")
    return warnings


def _side(label: Mapping[str, Any]) -> str:
    ref, commit = label.get("ref", "?"), label.get("commit") or ""
    name = "the working tree" if ref == "." else str(ref)
    if ref != "." and commit and not commit.startswith(ref):
        name += f" ({commit[:8]})"
    return f"{name} with {', '.join(label['with'])}" if label.get("with") else name


def _leading_metric(case: CaseComparison) -> tuple[str, Change] | None:
    """The first metric that shares the case's verdict."""
    metrics = list(case.metrics.items())
    return next(
        (item for item in metrics if item[1].verdict == case.verdict),
        metrics[0] if metrics else None,
    )


def _severity(case: CaseComparison) -> tuple[int, float]:
    leading = _leading_metric(case)
    size = abs(math.log(leading[1].ratio)) if leading else 0
    return 0 if case.broken_budgets else _WORST_FIRST.index(case.verdict), -size


def _row(case: CaseComparison) -> list[str]:
    leading = _leading_metric(case)
    if leading is None:
        return [case.id, case.verdict, "-", "-", "-"]
    name, change = leading
    return [case.id, case.verdict, name, _change(change.ratio), _interval(change)]


def _interval(change: Change) -> str:
    if change.low is None or change.high is None or change.bound is None:
        return "-"
    if change.verdict in ("regressed", "improved"):
        return f"{_change(change.low)} to {_change(change.high)}"
    return f"{'above' if more_is_better(change.unit) else 'below'} {_change(change.bound)}"


def _change(ratio: float) -> str:
    if 0.5 < ratio < 2:
        return f"{ratio - 1:+.1%}"
    return f"x{ratio:.3g}"
