"""Where a regressed case's time went, in words."""

import math
from collections.abc import Iterator

from perfsuite.base.units import SECONDS, format_quantity
from perfsuite.results.comparison import WITHIN_NOISE, CaseComparison, Cause
from perfsuite.results.migrate import within_one

_SMALLEST_STAGE_SHARE = 0.1
_MOST_TOUCHED = 6
_INDENT = " " * 6


def cause_lines(case: CaseComparison, *, most: int = 5) -> list[str]:
    """List the causes, for a font of fixed width. The percentages add up to 100."""
    facts = case.explanation
    slowdown, stages = (facts.slowdown, facts.stages) if facts else (0, [])
    lines = [
        f"{_amount(stage.delta)} in the stage {stage.name}"
        for stage in stages
        if stage.delta > _SMALLEST_STAGE_SHARE * slowdown and stage.change != WITHIN_NOISE
    ]
    shown, others = case.causes[:most], [each for each in case.causes[most:] if each.delta > 0]
    shares = within_one([max(0, each.share or 0) for each in (*shown, *others)])
    *percents, of_others, unexplained = _percents(
        [*shares[: len(shown)], sum(shares[len(shown) :]), max(0, 1 - sum(shares))]
    )
    for cause, percent in zip(shown, percents, strict=True):
        share = f"{percent:3}%" if cause.share and cause.delta > 0 else "    "
        lines += [f"{share}  {_amount(cause.delta)}  {_node(cause, staged=bool(stages))}"]
        lines += [_INDENT + line for line in _code(cause)]
    if others:
        lines.append(f"{of_others:3}%  in {len(others)} smaller parts")
    if facts:
        lines.append(f"{unexplained:3}%  is unexplained")
        lines += [f"Likely cause: {text}" for text in facts.suspects]
    return lines


def _percents(shares: list[float]) -> list[int]:
    """Round shares that add up to 1 by largest remainder, so that they add up to 100."""
    exact = [100 * share for share in shares]
    whole = [math.floor(each) for each in exact]
    for place in sorted(range(len(exact)), key=lambda n: whole[n] - exact[n])[: 100 - sum(whole)]:
        whole[place] += 1
    return whole


def _amount(seconds: float) -> str:
    return f"{'+' if seconds >= 0 else '-'}{format_quantity(abs(seconds), SECONDS)}"


def _node(cause: Cause, *, staged: bool) -> str:
    where = f"{cause.stage}/" if staged and cause.stage else ""
    facts = [f"{cause.file}:{cause.line}"] if cause.file else [cause.op, cause.shapes]
    if cause.change != "changed":
        facts.append(cause.change + (f", was {cause.was}" if cause.was else ""))
    if cause.touched:
        numbers = ", ".join(map(str, cause.touched[:_MOST_TOUCHED]))
        elsewhere = f"line {numbers}{', ...' * (len(cause.touched) > _MOST_TOUCHED)}"
        facts.append(
            f"the diff touched {'this line' if cause.line in cause.touched else elsewhere}"
        )
    return f"{where}{cause.name}: {'; '.join(filter(None, facts))}".removesuffix(": ")


def _code(cause: Cause) -> Iterator[str]:
    if cause.source:
        yield cause.source
    if cause.file and cause.op != "Python":
        yield f"-> {cause.op}"
