"""What a command's exit status means."""

from collections.abc import Collection
from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perfsuite.results.bisection import Bisection
    from perfsuite.results.comparison import CaseComparison, Comparison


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


def case_exit_code(case: "CaseComparison", *, strict: bool) -> ExitCode:
    changes = case.unwaived.values()
    # A case that lost one metric may still have regressed in another.
    regressed = any(change.verdict == "regressed" for change in changes)
    if regressed or case.verdict == "wrong" or case.broken_budgets:
        return ExitCode.FAILED
    if case.verdict == "error":
        return ExitCode.NOT_MEASURED
    undecided = "inconclusive" in {case.verdict, *(each.verdict for each in case.metrics.values())}
    if (strict and undecided) or any(change.is_undecided for change in changes):
        return ExitCode.INCONCLUSIVE
    return ExitCode.PASSED


def bisect_exit_code(found: "Bisection") -> ExitCode:
    if found.candidates or found.unmeasured:
        return ExitCode.NOT_MEASURED
    return ExitCode.INCONCLUSIVE if found.undecided else ExitCode.PASSED


def rank_exit_code(ranking: "Comparison") -> ExitCode:
    """A combination of `vary` may fail to run, but a whole engine may not."""
    codes = {ExitCode.PASSED if ranking.winners and ranking.complete else ExitCode.NOT_MEASURED}
    for job in ranking.jobs:
        if not job.winners:
            standings = {each.standing for each in job.candidates}
            if standings & {"wrong", "over budget"}:
                codes.add(ExitCode.FAILED)
            elif standings - {"skipped", "reference"}:
                codes.add(ExitCode.NOT_MEASURED)
        failed = {each.engine for each in job.candidates if each.standing == "error"}
        if failed - {each.engine for each in job.candidates if each.standing != "error"}:
            codes.add(ExitCode.NOT_MEASURED)
    return min(codes - {ExitCode.PASSED}, default=ExitCode.PASSED)


def measured_nothing(comparison: "Comparison") -> bool:
    verdicts = {case.verdict for case in comparison.cases}
    is_spare_shard = comparison.shard is not None and verdicts <= {"removed"}
    return verdicts <= {"removed", "skipped"} and not is_spare_shard


def compare_exit_code(comparison: "Comparison", *, strict: bool) -> ExitCode:
    codes = {case_exit_code(case, strict=strict) for case in comparison.cases}
    if comparison.errors or not comparison.complete or measured_nothing(comparison):
        codes.add(ExitCode.NOT_MEASURED)
    return min(codes - {ExitCode.PASSED}, default=ExitCode.PASSED)
