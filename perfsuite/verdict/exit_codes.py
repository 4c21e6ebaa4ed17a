"""What a command's exit status means."""

from collections.abc import Collection
from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perfsuite.results.comparison import CaseComparison


class ExitCode(IntEnum):
    PASSED = 0
    FAILED = 1
    USAGE = 2
    NOT_MEASURED = 3
    INCONCLUSIVE = 4


def run_exit_code(statuses: Collection[str]) -> ExitCode:
    if "failed" in statuses:
        return ExitCode.FAILED
    if "error" in statuses or "ok" not in statuses:
        return ExitCode.NOT_MEASURED
    return ExitCode.PASSED


def compare_exit_code(cases: "Collection[CaseComparison]", *, strict: bool) -> ExitCode:
    verdicts = {case.verdict for case in cases}
    # A case that lost one metric may still have regressed in another.
    regressed = any(c.verdict == "regressed" for case in cases for c in case.metrics.values())
    if regressed or "wrong" in verdicts or any(case.broken_budgets for case in cases):
        return ExitCode.FAILED
    if "error" in verdicts or verdicts <= {"removed", "skipped"}:
        return ExitCode.NOT_MEASURED
    return ExitCode.INCONCLUSIVE if strict and "inconclusive" in verdicts else ExitCode.PASSED
