"""Whether two engines, or two commits, generate the same text.

Generated text is an output with `pieces`, a list for each prompt, which has one piece for each
token where its `ids` are known.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, takewhile, zip_longest
from typing import Any

Text = Mapping[str, Any]
Agrees = Sequence[Sequence[bool]]  # at each of the expected tokens, when fed those before it

# The share of next tokens that must agree, by the coarser of the two precisions.
_TOP1 = {"int4": 0.35, "int8": 0.75, "bfloat16": 0.75, "float16": 0.75, "tfloat32": 0.75}
_CONTEXT = 40  # characters


def generated_text(outputs: Mapping[str, Text]) -> Text | None:
    return next((leaf for leaf in outputs.values() if "pieces" in leaf), None)


def needs_following(expected: Text, actual: Text, top1: float | None) -> bool:
    """Say whether to recheck token by token, as rounding may change one and so all after it."""
    is_exact = _least_share(expected, actual, top1) is None
    return bool(not is_exact and expected["ids"] and _first_difference(expected, actual))


class TextJudge:
    """Judges generated text. Below float32, it counts the agreeing tokens of all samples."""

    def __init__(self, top1: float | None) -> None:
        self._top1 = top1
        self._least: float | None = None
        self._hits = self._count = 0
        self._first_difference = ""
        self._is_unchecked = False

    def add(self, expected: Text, actual: Text, agrees: Agrees | None, where: str) -> str | None:
        """Add a sample, with `agrees` if it `needs_following`. Return what fails by itself."""
        difference = _first_difference(expected, actual)
        self._least = _least_share(expected, actual, self._top1)
        if difference is None:
            agrees = [[True] * len(row) for row in expected["pieces"]]
        elif self._least is None:
            return difference
        elif agrees is None:
            self._is_unchecked = True
        else:
            self._first_difference = self._first_difference or where + difference
        self._hits += sum(map(sum, agrees or ()))
        self._count += sum(map(len, agrees or ()))
        return None

    def problem(self) -> str | None:
        needed = (self._least or 0) * self._count
        # A default is rounded down, so that a short answer has room for one near tie.
        if self._hits >= (math.floor(needed) if self._top1 is None else needed):
            return None
        return f"{self._summary}, under top1 = {self._least:g}. Unfed, {self._first_difference}"

    def notes(self) -> list[str]:
        if self._is_unchecked:
            why = "the reference does not tell its tokens, so they cannot be fed to the other side"
            return [f"the text was not checked: rounding may change it, and {why}"]
        return [self._summary] if self._first_difference and not self.problem() else []

    def figures(self) -> dict[str, float]:
        return {"top1": self._hits / self._count} if self._count and self._least is not None else {}

    @property
    def _summary(self) -> str:
        return f"fed the reference's tokens, it picks {self._hits} of {self._count} alike"


def _least_share(expected: Text, actual: Text, top1: float | None) -> float | None:
    shares = [_TOP1[p] for p in (expected["precision"], actual["precision"]) if p in _TOP1]
    return min(shares, default=None) if top1 is None else top1


def _first_difference(expected: Text, actual: Text) -> str | None:
    rows: list[tuple[Any, Any]] = [*zip_longest(expected["pieces"], actual["pieces"], fillvalue=[])]
    for row, (want, got) in enumerate(rows):
        if expected["ids"] and actual["ids"] and want and got:
            ids = [each["ids"][row] for each in (expected, actual)]
            if ids[0] == ids[1]:
                continue
            at = _common_length(*ids)
            before = "".join(want[:at])
            words = [
                f"{pieces[at]!r} (id {own[at]})" if at < len(own) else "the end"
                for pieces, own in zip((want, got), ids, strict=True)
            ]
        elif (texts := ["".join(want), "".join(got)])[0] != texts[1]:
            same = _common_length(*texts)
            at, other = (_piece_at(each, same) for each in (want, got))
            before = "".join(want[:at])
            words = [
                repr("".join(want[at : at + 1])),
                repr("".join(got[: other + 1])[len(before) :]),
            ]
        else:
            continue
        where = f"token {at + 1}" + (f" of answer {row + 1}" if len(rows) > 1 else "")
        after = f", after {before[-_CONTEXT:]!r}" if before else ""
        return f"{where} is {words[1]}, not {words[0]}{after}"
    return None


def _common_length(one: Sequence[object], other: Sequence[object]) -> int:
    return sum(takewhile(bool, (a == b for a, b in zip(one, other, strict=False))))


def _piece_at(pieces: Sequence[str], offset: int) -> int:
    return sum(end <= offset for end in accumulate(map(len, pieces)))
