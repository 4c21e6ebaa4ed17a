"""Where a regressed case's time went, in words."""

from perfsuite.base.units import SECONDS, format_quantity
from perfsuite.results.comparison import CaseComparison, Cause

_SMALLEST_STAGE_SHARE = 0.1


def cause_lines(case: CaseComparison, *, most: int = 5) -> list[str]:
    """Stages first, then nodes, then what is left."""
    facts = case.explanation
    slowdown, stages = (facts.slowdown, facts.stages) if facts else (None, [])
    lines = [
        f"{_amount(stage.delta, slowdown)} in the stage {stage.name}"
        for stage in stages
        if slowdown and stage.delta > _SMALLEST_STAGE_SHARE * slowdown
    ]
    lines += [
        f"{_amount(cause.delta, slowdown)} {_node(cause, staged=bool(stages))}"
        for cause in case.causes[:most]
    ]
    if facts and slowdown:
        lines.append(f"{facts.unexplained / slowdown:.0%} is unexplained")
    return lines


def _amount(seconds: float, slowdown: float | None) -> str:
    share = f" ({seconds / slowdown:.0%})" if slowdown else ""
    return f"{'+' if seconds >= 0 else '-'}{format_quantity(abs(seconds), SECONDS)}{share}"


def _node(cause: Cause, *, staged: bool) -> str:
    where = f"{cause.stage}/" if staged and cause.stage else ""
    facts = [cause.op, cause.shapes]
    if cause.change != "changed":
        facts.append(cause.change + (f", was {cause.was}" if cause.was else ""))
    return f"{where}{cause.name}: {'; '.join(filter(None, facts))}"
