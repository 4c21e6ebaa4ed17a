"""What an engine has generated, in words, and how far it follows another's tokens."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise, takewhile
from typing import Any

from perfsuite.workloads.generation.prompts import Tokens

_CONTEXT = 8  # tokens; whether a piece opens with a space depends on those before it
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"
_FIRST_STRIDE = 8


@dataclass(frozen=True)
class Answer:
    """Holds the answer to one prompt."""

    ids: Tokens | None  # a server need not tell them
    pieces: list[str]

    def after(self, count: int) -> Answer:
        return Answer(self.ids and self.ids[count:], self.pieces[count:])

    def leading_matches(self, expected: Answer) -> int:
        """How many of the expected tokens it starts with."""
        if self.ids and expected.ids:
            return sum(takewhile(bool, map(int.__eq__, self.ids, expected.ids)))
        text = "".join(self.pieces)
        return sum(takewhile(bool, map(text.startswith, accumulate(expected.pieces))))


def spelled(ids: Tokens, before: Tokens, tokenizer: Any) -> Answer:
    """A character that takes several tokens goes with the last, as a server sends it."""
    tokens, start = before[-_CONTEXT:] + ids, len(before[-_CONTEXT:])
    texts = [
        tokenizer.decode(tokens[:end]).rstrip(_UNFINISHED) for end in range(start, len(tokens) + 1)
    ]
    return Answer(ids, [new[len(old) :] for old, new in pairwise(texts)])


def follow(
    expected: list[Answer], answer: Callable[[list[Tokens], int], list[Answer]]
) -> list[list[bool]]:
    """Whether each expected token is picked after those before it.

    `answer` goes on from the tokens that it is given, for so many more. It runs freely up to a
    miss, so that decoding is checked and not only prefill.
    """
    agrees: list[list[bool]] = [[] for _ in expected]
    ids = [each.ids or [] for each in expected]
    done, stride = 0, _FIRST_STRIDE
    while count := min(stride, len(ids[0]) - done):
        answers = answer([each[:done] for each in ids], count)
        same = [a.leading_matches(e.after(done)) for a, e in zip(answers, expected, strict=True)]
        step = min(count, min(same) + 1)
        for row, matches in zip(agrees, same, strict=True):
            row += [place < matches for place in range(step)]
        done, stride = done + step, 2 * step + 2
    return agrees
