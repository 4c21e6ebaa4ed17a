"""Judges all of a case's outputs, by the measure that its `tolerance` chooses."""

import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from perfsuite.verdict.outputs import Outputs
from perfsuite.verdict.rows import Rows
from perfsuite.verdict.tokens import Agrees, TextJudge, generated_text

if TYPE_CHECKING:
    from perfsuite.matrix.tables import Tolerance

# Compares outputs element by element, and says how the first differs.
Exact = Callable[[Outputs, Outputs], str | None]


@dataclass(frozen=True)
class Pair:
    """The expected and the actual outputs for the same inputs."""

    name: str  # of the sample or size, if there are several
    expected: Outputs
    actual: Outputs
    agrees: Agrees | None = None

    def without(self, names: Container[str]) -> "Pair":
        expected, actual = _without(self.expected, names), _without(self.actual, names)
        return replace(self, expected=expected, actual=actual)


@dataclass
class Judged:
    problem: str | None = None
    notes: list[str] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)


def judge_outputs(
    pairs: Iterable[Pair],
    tolerance: "Tolerance",
    exact: Exact,
    *,
    repeatable: bool,
    scores: Mapping[str, tuple[float, float]],
) -> Judged:
    """Judge all the pairs. `scores` maps a function's name to its expected and actual score."""
    rows, text = Rows(tolerance.cosine, tolerance.top1), TextJudge(tolerance.top1)
    score = scores.get(tolerance.score or "")
    is_exact_too = tolerance.rtol is not None or tolerance.atol is not None
    problems: list[str] = []
    count = wrong = 0
    for pair in pairs:
        where = f"{pair.name}: " if pair.name else ""
        if (want := generated_text(pair.expected)) and (got := generated_text(pair.actual)):
            is_free = not repeatable or (score and tolerance.top1 is None)
            problem = None if is_free else text.add(want, got, pair.agrees, where)
        else:
            problem, covered = (
                rows.add(pair.expected, pair.actual, where) if repeatable else (None, [])
            )
            sides = (
                _without(each, () if is_exact_too else covered)
                for each in (pair.expected, pair.actual)
            )
            problem = problem or (None if score and not is_exact_too else exact(*sides))
        count, wrong = count + 1, wrong + bool(problem)
        problems += [where + problem] if problem and not problems else []
    if problems:
        problems[0] += f" ({wrong} of {count} differ)" * (count > 1) + rows.suggestion()
    judged = Judged(None, text.notes(), rows.figures() | text.figures())
    if score:
        judged.notes.append(f"{tolerance.score} is {score[1]:.4g}, against {score[0]:.4g}")
    found = (*problems, rows.problem(), text.problem(), score and _worse(score, tolerance))
    judged.problem = next(filter(None, found), None)
    return judged


def _worse(score: tuple[float, float], tolerance: "Tolerance") -> str | None:
    before, after = score
    drop = before - after if tolerance.better == "higher" else after - before
    if drop <= tolerance.drop or math.isclose(drop, tolerance.drop):
        return None
    return (
        f"{tolerance.score} is {after:.4g}, not {before:.4g}, which is worse by more than "
        f"drop = {tolerance.drop:g}"
    )


def _without(outputs: Outputs, names: Container[str]) -> Outputs:
    return {name: leaf for name, leaf in outputs.items() if name not in names}
