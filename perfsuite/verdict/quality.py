"""Judges all of a case's outputs, by the measure that its `tolerance` chooses."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TYPE_CHECKING

from perfsuite.errors import CaseError
from perfsuite.verdict.following import Following, TextLimits
from perfsuite.verdict.outputs import Outputs
from perfsuite.verdict.rows import Rows
from perfsuite.verdict.tokens import generated_text, text_difference

if TYPE_CHECKING:
    from perfsuite.matrix.tables import Tolerance

# Compares outputs element by element, and says how the first differs.
Exact = Callable[[Outputs, Outputs], str | None]

_ONE_WAY = 1.645  # standard errors, which chance exceeds in one direction 5 times in 100


@dataclass(frozen=True)
class Pair:
    """The expected and the actual outputs for the same inputs."""

    name: str  # of the sample or size, if there are several
    expected: Outputs
    actual: Outputs

    def without(self, names: Container[str]) -> "Pair":
        expected, actual = _without(self.expected, names), _without(self.actual, names)
        return replace(self, expected=expected, actual=actual)


@dataclass(frozen=True)
class Score:
    before: float
    after: float
    margin: float = 0  # of their difference, over the samples

    def with_interval(self, without_each: Sequence[float]) -> "Score":
        """Take the differences that are left without each group of samples, for a jackknife."""
        count, mean = len(without_each), fmean(without_each)
        variance = sum((each - mean) ** 2 for each in without_each) * (count - 1) / count
        return replace(self, margin=_ONE_WAY * math.sqrt(variance))

    def is_worse(self, tolerance: "Tolerance") -> bool:
        sign = 1 if tolerance.better == "higher" else -1
        drop = sign * (self.before - self.after) - self.margin
        return drop > tolerance.drop and not math.isclose(drop, tolerance.drop)

    def __str__(self) -> str:
        return f"{self.after:.4g}" + f" ± {self.margin:.2g}" * bool(self.margin)


@dataclass
class Judged:
    problem: str | None = None
    notes: list[str] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)
    # Where rounding may have changed the text, it is yet to be followed and held to these limits.
    to_follow: TextLimits | None = None
    text_difference: str = ""
    first_wrong: int = 0  # the position of the first input whose outputs differ

    def add_following(self, following: Following) -> None:
        """Raise CaseError if that cannot tell whether the text is right."""
        assert self.to_follow is not None
        if why := following.why_unchecked(self.to_follow):
            raise CaseError(
                f"the text differs, and cannot be checked, as {why}. Unfed, {self.text_difference}"
                ". If it may differ freely, set repeatable = false on the workload."
            )
        self.figures |= following.figures
        if problem := following.past_limits(self.to_follow) or following.like_the_control():
            self.problem = f"{problem}. Unfed, {self.text_difference}"
        else:
            self.notes.append(following.summary)


def judge_outputs(
    pairs: Iterable[Pair],
    tolerance: "Tolerance",
    exact: Exact,
    *,
    repeatable: bool,
    scores: Mapping[str, Score],
    precisions: Sequence[str | None] = (None, None),
) -> Judged:
    """Judge all the pairs. `precisions` are what the two sides' engines state."""
    rows, judged = Rows(tolerance.cosine, tolerance.top1), Judged()
    score = scores.get(tolerance.score or "")
    is_exact_too = tolerance.rtol is not None or tolerance.atol is not None
    is_text_free = not repeatable or (score and tolerance.top1 is None and tolerance.kl is None)
    problems: list[str] = []
    count = wrong = 0
    for pair in pairs:
        where = f"{pair.name}: " if pair.name else ""
        if (want := generated_text(pair.expected)) and (got := generated_text(pair.actual)):
            problem = None if is_text_free else text_difference(want, got)
            if problem and (limits := TextLimits.of((want, got), precisions, tolerance)):
                judged.to_follow = limits
                judged.text_difference, problem = judged.text_difference or where + problem, None
        else:
            problem, covered = (
                rows.add(pair.expected, pair.actual, where) if repeatable else (None, [])
            )
            sides = (
                _without(each, () if is_exact_too else covered)
                for each in (pair.expected, pair.actual)
            )
            problem = problem or (None if score and not is_exact_too else exact(*sides))
        judged.first_wrong = count if problem and not wrong else judged.first_wrong
        count, wrong = count + 1, wrong + bool(problem)
        problems += [where + problem] if problem and not problems else []
    if problems:
        problems[0] += f" ({wrong} of {count} differ)" * (count > 1) + rows.suggestion()
    judged.figures = rows.figures()
    if score:
        judged.notes.append(f"{tolerance.score} is {score}, against {score.before:.4g}")
    found = (*problems, rows.problem(), _worse(score, tolerance) if score else None)
    judged.problem = next(filter(None, found), None)
    judged.to_follow = None if judged.problem else judged.to_follow
    return judged


def _worse(score: Score, tolerance: "Tolerance") -> str | None:
    if not score.is_worse(tolerance):
        return None
    return (
        f"{tolerance.score} is {score}, not {score.before:.4g}, which is worse by more than "
        f"drop = {tolerance.drop:g}"
    )


def _without(outputs: Outputs, names: Container[str]) -> Outputs:
    return {name: leaf for name, leaf in outputs.items() if name not in names}
