"""Judges text that rounding may have changed, by how an engine follows the reference's answers.

One changed token changes all that come after it. So the engine is fed the reference's tokens, and
only its next choice is compared at each step. The steps of one answer are not independent, so an
interval takes each answer as one observation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING

from perfsuite.base.following import CONTROL_STEPS, Followed
from perfsuite.verdict.intervals import t_value
from perfsuite.verdict.tokens import Text

if TYPE_CHECKING:
    from perfsuite.matrix.tables import Tolerance

FEWEST_ANSWERS, FEWEST_TOKENS = 16, 256
FEWEST_CONTROLS = 4
_TAIL = 0.025
# The most divergence, and where that is unknown the least share of agreeing tokens, by the coarser
# precision of the two sides. docs/benchmarks.md has the figures that they come from.
_OF_16_BITS, _OF_8_BITS, _OF_4_BITS = (0.02, 0.88), (0.04, 0.85), (0.8, 0.4)
_BY_PRECISION = dict.fromkeys(("tfloat32", "float16", "bfloat16"), _OF_16_BITS)
_BY_PRECISION |= {"int8": _OF_8_BITS, "int4": _OF_4_BITS}
_OF_THE_CONTROL = 0.75  # It may be this far from the reference, as a share of how far a control is.
_LONG_ANSWER = 16  # steps, from which on one answer can fail by itself


@dataclass(frozen=True)
class TextLimits:
    kl: float | None
    top1: float | None
    precision: str | None = None  # if they are the defaults of one

    @classmethod
    def of(
        cls, texts: Sequence[Text], stated: Sequence[str | None], tolerance: "Tolerance"
    ) -> "TextLimits | None":
        """Give None if the text must be equal. `stated` is each side's `precision` key."""
        if tolerance.kl is not None or tolerance.top1 is not None:
            return cls(tolerance.kl, tolerance.top1)
        sides = [own or text["precision"] for own, text in zip(stated, texts, strict=True)]
        if not (coarse := [each for each in _BY_PRECISION if each in sides]):
            return None
        told = {(each["precision"], each["rounding"]) for each in texts}
        if coarse[-1] == "int4" and len(told) == 1 and texts[0]["rounding"] and not any(stated):
            # Rounding to four bits moves a model further than many faults do, so that much room
            # is given only where the weights were rounded anew.
            return cls(*_OF_8_BITS, "int4 weights of one kind")
        return cls(*_BY_PRECISION[coarse[-1]], coarse[-1])


@dataclass(frozen=True)
class Mean:
    value: float
    margin: float

    @classmethod
    def of_ratio(cls, pairs: Sequence[tuple[float, float]]) -> "Mean":
        """Divide one sum by another, of which each pair is one answer's part."""
        count, total = len(pairs), sum(whole for _, whole in pairs)
        if not total:
            return cls(math.inf, 0)
        value = sum(part for part, _ in pairs) / total
        if count < 2:
            return cls(value, math.inf)
        scatter = sum((part - value * whole) ** 2 for part, whole in pairs) * count / (count - 1)
        return cls(value, t_value(count - 1, _TAIL) * math.sqrt(scatter) / total)

    def __str__(self) -> str:
        return f"{self.value:.3g} ± {self.margin:.2g}"


@dataclass
class Following:
    """An engine's steps through each answer, and through the first few after another prompt."""

    names: list[str] = field(default_factory=list)
    answers: list[Followed] = field(default_factory=list)
    controls: list[Followed] = field(default_factory=list)

    @property
    def top1(self) -> Mean:
        return Mean.of_ratio([(sum(each["agrees"]), len(each["agrees"])) for each in self.answers])

    @property
    def kl(self) -> Mean | None:
        known = list(map(_divergences, self.answers))
        return Mean.of_ratio([(sum(e), len(e)) for e in known]) if self._tells_divergences else None

    @cached_property
    def _tells_divergences(self) -> bool:
        return 2 * sum(len(_divergences(each)) for each in self.answers) > self._steps

    @property
    def figures(self) -> dict[str, float]:
        return {"top1": self.top1.value} | ({"kl": self.kl.value} if self.kl else {})

    @property
    def summary(self) -> str:
        hits = sum(sum(each["agrees"]) for each in self.answers)
        kl = f", at a KL divergence of {self.kl}" if self.kl else ""
        return f"fed the reference's tokens, it picks {hits} of {self._steps} alike{kl}"

    def why_unchecked(self, limits: TextLimits) -> str | None:
        if sum(bool(each["agrees"]) for each in self.answers) < FEWEST_CONTROLS:
            return "too few of the reference's answers have any tokens"
        if self.kl is None and limits.top1 is None:
            return "`tolerance.kl` needs both sides' log-probabilities"
        return None

    def past_limits(self, limits: TextLimits) -> str | None:
        """A default must hold for the whole interval, and a limit of the user's for the figure."""
        top1, kl, is_default = self.top1, self.kl, limits.precision is not None
        whose = f", the default for {limits.precision}" * is_default
        if kl and limits.kl is not None and kl.value + kl.margin * is_default > limits.kl:
            return f"{self.summary}, which is not within kl = {limits.kl:g}{whose}"
        # Beside a sound divergence, the share need only show that the likeliest token is taken.
        doubt = top1.margin * is_default * (-1 if kl else 1)
        if (least := limits.top1) is not None and top1.value - doubt < least:
            return f"{self.summary}, a share of {top1}, which is not over top1 = {least:g}{whose}"
        return self._one_far_off() if is_default and limits.kl != _OF_4_BITS[0] else None

    def like_the_control(self) -> str | None:
        """Fail unless its prompt brings it clearly closer to the reference than another does."""
        pairs = []
        for own, control in zip(self.answers, self.controls, strict=False):
            if control["agrees"]:
                pairs.append((self._distance(own, CONTROL_STEPS), self._distance(control)))
        share = Mean.of_ratio(pairs)
        if share.value + share.margin <= _OF_THE_CONTROL:
            return None
        return f"{self.summary}, and after another prompt it comes about as close"

    def _one_far_off(self) -> str | None:
        """Find an answer that is worse than even int4's, which the mean of many would hide."""
        most = _OF_4_BITS[0] if self.kl else 1 - _OF_4_BITS[1]
        for name, each in zip(self.names, self.answers, strict=True):
            if (steps := len(each["agrees"])) >= _LONG_ANSWER and self._distance(each) > most:
                hits, where = sum(each["agrees"]), f" for {name}" * bool(name)
                return f"fed the reference's tokens{where}, it picks only {hits} of {steps} alike"
        return None

    def _distance(self, answer: Followed, steps: int | None = None) -> float:
        """Give the mean divergence of the first `steps`, or else the share of misses."""
        if self._tells_divergences:
            return fmean(_divergences(answer, steps) or [0])
        return 1 - fmean(answer["agrees"][:steps] or [1])

    @property
    def _steps(self) -> int:
        return sum(len(each["agrees"]) for each in self.answers)


def _divergences(answer: Followed, steps: int | None = None) -> list[float]:
    return [each for each in answer["divergences"][:steps] if each is not None]
