"""Where a failed case's time, memory or outputs went, in words."""

import math
from collections.abc import Iterator, Sequence

from perfsuite.base.units import BYTES, SECONDS, format_quantity, rough_duration
from perfsuite.matrix.metrics import COMMON
from perfsuite.results.comparison import WITHIN_NOISE, CaseComparison, Cause, Explanation
from perfsuite.results.migrate import within_one
from perfsuite.results.names import OUTPUTS

_SMALLEST_STAGE_SHARE = 0.1
_MOST_TOUCHED = 6
_INDENT = " " * 6
_TIME, _MEMORY, _START = "time", "memory", "start-up"


def cause_sections(case: CaseComparison, *, most: int = 5) -> list[tuple[str, list[str]]]:
    """Give a title for each thing that is explained, with its lines for a font of fixed width."""
    facts, by_kind = case.explanation, dict[str, list[Cause]]()
    if facts and facts.slowdown:
        by_kind[_TIME] = []
    for cause in case.causes:
        by_kind.setdefault(_kind(cause, case), []).append(cause)
    sections = []
    for kind, causes in by_kind.items():
        if kind == OUTPUTS:
            lines = [line for e in causes for line in (node_text(e), *_indented(_code(e)))]
            sections.append((f"Where the outputs of {case.id} first part", lines))
        else:
            lines = _lines(causes, facts if kind == _TIME else None, kind, most)
            sections.append((f"Where the {kind} of {case.id} went", lines))
    if suspects := _suspect_lines(facts):
        title, lines = sections.pop(0) if sections else (f"The cause of {case.id}", [])
        sections.insert(0, (title, lines + suspects))
    return sections


def cause_lines(case: CaseComparison, *, most: int = 5) -> list[str]:
    return [line for _, lines in cause_sections(case, most=most) for line in lines]


def _kind(cause: Cause, case: CaseComparison) -> str:
    change, metric = case.metrics.get(cause.metric), COMMON.get(cause.metric)
    if cause.metric == OUTPUTS:
        return OUTPUTS
    if change and change.unit == BYTES:
        return _MEMORY
    return _START if metric and metric.includes_load else _TIME


def _lines(causes: Sequence[Cause], of_time: Explanation | None, kind: str, most: int) -> list[str]:
    """The percentages add up to 100."""
    slowdown, stages = (of_time.slowdown, of_time.stages) if of_time else (0, [])
    unit = BYTES if kind == _MEMORY else SECONDS
    lines = [
        f"{_amount(stage.delta, unit)} in the stage {stage.name}"
        for stage in stages
        if stage.delta > _SMALLEST_STAGE_SHARE * slowdown and stage.change != WITHIN_NOISE
    ]
    shown, others = causes[:most], [each for each in causes[most:] if each.delta > 0]
    shares = within_one([max(0, each.share or 0) for each in (*shown, *others)])
    *percents, of_others, unexplained = _percents(
        [*shares[: len(shown)], sum(shares[len(shown) :]), max(0, 1 - sum(shares))]
    )
    for cause, percent in zip(shown, percents, strict=True):
        share = f"{percent:3}%" if cause.share and cause.delta > 0 else "    "
        lines += [f"{share}  {_amount(cause.delta, unit)}  {node_text(cause, staged=bool(stages))}"]
        lines += _indented(_code(cause))
    if others:
        lines.append(f"{of_others:3}%  in {len(others)} smaller parts")
    if of_time or kind != _TIME:
        lines.append(f"{unexplained:3}%  is unexplained")
    return lines


def _suspect_lines(facts: Explanation | None) -> list[str]:
    if not (facts and facts.proof):
        return [f"Likely cause: {text}" for text in (facts.suspects if facts else ())]
    proof, these = facts.proof, "it" if len(facts.suspects) == 1 else "them"
    how = (
        f"Of {proof.changes} changes, taking {these} back undoes {proof.share:.0%} of the "
        f"change in {proof.metric}. That took {rough_duration(proof.seconds)} to find"
    )
    rest = "." if proof.is_smallest else ", and time ran out before it was narrowed further."
    return [*(f"Proven cause: {text}" for text in facts.suspects), how + rest]


def _indented(lines: Iterator[str]) -> list[str]:
    return [_INDENT + line for line in lines]


def _percents(shares: list[float]) -> list[int]:
    """Round shares that add up to 1 by largest remainder, so that they add up to 100."""
    exact = [100 * share for share in shares]
    whole = [math.floor(each) for each in exact]
    for place in sorted(range(len(exact)), key=lambda n: whole[n] - exact[n])[: 100 - sum(whole)]:
        whole[place] += 1
    return whole


def _amount(delta: float, unit: str) -> str:
    return f"{'+' if delta >= 0 else '-'}{format_quantity(abs(delta), unit)}"


def node_text(cause: Cause, *, staged: bool = False) -> str:
    where = f"{cause.stage}/" if staged and cause.stage else ""
    facts = [f"{cause.file}:{cause.line}"] if cause.file else [cause.op, cause.shapes]
    facts = [each for each in facts if each != cause.name]
    if cause.change != "changed":
        facts.append(cause.change + (f", was {cause.was}" if cause.was else ""))
    if cause.metric == OUTPUTS:
        facts.append(f"off by {cause.delta:.2g} of its largest value")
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
    if cause.file and cause.op not in ("Python", cause.name):
        yield f"-> {cause.op}"
