"""What can be judged only of a whole comparison: whether it compared what it was asked to."""

from collections.abc import Sequence

from perfsuite.results.comparison import (
    CaseComparison,
    Comparison,
    merged_files,
    merged_packages,
    merged_reach,
)
from perfsuite.verdict.cases import UNPAIRED, as_accepted, has_run
from perfsuite.verdict.exit_codes import case_exit_code

NOTHING_COMPARED = "the base has cases in this selection, and none of them was compared"


def judge_whole(comparison: Comparison) -> Comparison:
    """Add the errors of the comparison as a whole. A shard is judged only once it is merged."""
    if not comparison.complete or (comparison.shard and comparison.shard.count > 1):
        return comparison
    cases, errors = comparison.cases, list(comparison.errors)
    if not _passed_over_the_base(cases):
        cases = [c.model_copy(update={"accepted": []}) if _is_unpaired(c) else c for c in cases]
    elif any(case.accepted for case in cases):
        cases = list(map(as_accepted, cases))
    else:
        errors.append(NOTHING_COMPARED)
    if any(has_run(case.head) for case in cases):
        lacking = (name for name in comparison.gate if not any(_has(c, name) for c in cases))
        errors += [f"--gate names {name}, which no selected case has" for name in lacking]
    return comparison.model_copy(update={"cases": cases, "errors": list(dict.fromkeys(errors))})


def joined(whole: Comparison, part: Comparison) -> Comparison:
    """Add a part. Two xdist workers may compare one case, so a pass never replaces a failure."""
    cases = {case.id: case for case in whole.cases}
    cases |= {c.id: c for c in part.cases if c.id not in cases or case_exit_code(c, strict=False)}
    merged = {
        "cases": list(cases.values()),
        "warnings": list(dict.fromkeys([*whole.warnings, *part.warnings])),
        "packages": merged_packages([*whole.packages, *part.packages]),
        "files": merged_files([*whole.files, *part.files]),
        "reach": merged_reach([whole.reach, part.reach]),
    }
    return whole.model_copy(update=merged)


def is_the_bases(case: CaseComparison) -> bool:
    return case.verdict == "removed" or case.base is not None


def _passed_over_the_base(cases: Sequence[CaseComparison]) -> bool:
    return all(map(_is_unpaired, cases)) and any(map(is_the_bases, cases))


def _is_unpaired(case: CaseComparison) -> bool:
    return case.verdict in UNPAIRED


def _has(case: CaseComparison, metric: str) -> bool:
    if case.metrics or case.head is None:
        return metric in case.metrics or case.verdict == "untouched"
    return metric in case.head.metrics
