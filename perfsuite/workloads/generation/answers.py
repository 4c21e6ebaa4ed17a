"""What an engine has generated, in words, and how far it follows another's tokens."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, takewhile
from typing import Any

from perfsuite.base.following import Followed
from perfsuite.sdk.components import token_key
from perfsuite.workloads.generation.prompts import Tokens

Likeliest = Mapping[str, float]  # the log-probabilities of one step's likeliest tokens

_CONTEXT = 8  # tokens; whether a piece opens with a space depends on those before it
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"
_FIRST_STRIDE = 8
_TINY = 1e-9  # Probabilities that are added up in float32 leave no more exact a rest than this.


@dataclass(frozen=True)
class Answer:
    """Holds the answer to one prompt. Its fields are JSON."""

    ids: Tokens | None  # a server need not tell them
    pieces: list[str]
    likeliest: Sequence[Likeliest] = ()  # for as many of the first pieces as they are known
    # The steps at which the model chose to end. One that may not end takes its second choice.
    ends: Sequence[int] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return len(self.pieces) + (len(self.pieces) in self.ends)

    def after(self, count: int) -> Answer:
        ends = [step - count for step in self.ends]
        ids = self.ids and self.ids[count:]
        return Answer(ids, self.pieces[count:], self.likeliest[count:], ends)

    def leading_matches(self, expected: Answer) -> int:
        """How many of the expected tokens it starts with."""
        if self.ids and expected.ids:
            return sum(takewhile(bool, map(int.__eq__, self.ids, expected.ids)))
        # Some servers leave out the space with which an answer opens.
        text, starts = "".join(self.pieces).removeprefix(" "), accumulate(expected.pieces)
        return sum(takewhile(bool, (text.startswith(each.removeprefix(" ")) for each in starts)))

    def divergence_from(self, expected: Answer, step: int) -> float | None:
        """Give it where both tell their likeliest tokens, in one way and after the same text."""
        if step >= min(len(self.likeliest), len(expected.likeliest)):
            return None
        if not self.ids and self.pieces[:step] != expected.pieces[:step]:
            return None
        ours, theirs = self.likeliest[step], expected.likeliest[step]
        by_ids = {key.startswith(token_key(0)[:-1]) for key in (*ours, *theirs)}
        return divergence(theirs, ours) if ours and theirs and len(by_ids) == 1 else None


def divergence(expected: Likeliest, actual: Likeliest) -> float:
    """Estimate the KL divergence, with all the tokens that neither lists taken as one."""
    tokens = list({**expected, **actual})
    shares = zip(_shares(expected, tokens), _shares(actual, tokens), strict=True)
    return max(0, sum(p * math.log(p / q) for p, q in shares))


def _shares(listed: Likeliest, tokens: Sequence[str]) -> list[float]:
    """A token that is not listed gets as much as it could have, so no difference is made up."""
    known = {token: math.exp(value) for token, value in listed.items()}
    rest, lacking = 1 - sum(known.values()), len(tokens) - len(known)
    each = min(*known.values(), rest / (lacking + 1))
    shares = [*(known.get(token, each) for token in tokens), rest - lacking * each]
    return [max(_TINY, share) for share in shares]


def spelled(ids: Tokens, before: Tokens, tokenizer: Any) -> list[str]:
    """A character that takes several tokens goes with the last, as a server sends it."""
    tokens, start = before[-_CONTEXT:] + ids, len(before[-_CONTEXT:])
    texts = [
        tokenizer.decode(tokens[:end]).rstrip(_UNFINISHED) for end in range(start, len(tokens) + 1)
    ]
    return [new[len(old) :] for old, new in pairwise(texts)]


def with_ids(answer: Answer, before: Tokens, tokenizer: Any) -> Answer:
    """Tokenize an answer that came as text, so that it can be fed to another engine."""
    if answer.ids is not None:
        return answer

    def tokens(text: str) -> Tokens:
        return list(tokenizer.encode(text, add_special_tokens=False).ids)

    # At the start of a text, some tokenizers add a space.
    text, context = "".join(answer.pieces), tokenizer.decode(before[-_CONTEXT:])
    ids = tokens(context + text)[len(tokens(context)) :]
    if "".join(spelled(ids, before, tokenizer)) != text:
        ids = tokens(text)
    pieces = spelled(ids, before, tokenizer)
    same = sum(takewhile(bool, map(str.__eq__, pieces, answer.pieces)))
    ends = [len(ids)] * (len(answer.pieces) in answer.ends)
    return Answer(ids, pieces, answer.likeliest[: same + 1], ends)


def follow(
    expected: list[Answer],
    answer: Callable[[list[Tokens], int], list[Answer]],
    *,
    most: int,
    can_be_fed: bool = True,
) -> list[Followed]:
    """Compare an engine's choice with the expected one, at up to `most` steps of each answer.

    `answer` goes on from the tokens that it is given, for so many more. It runs freely up to a
    miss, so that decoding is checked and not only prefill. An engine that cannot be fed is
    followed only that far.
    """
    rows: list[Followed] = [{"agrees": [], "divergences": []} for _ in expected]
    steps = min(most, *(each.steps for each in expected))
    done, stride = 0, _FIRST_STRIDE if can_be_fed else steps
    while count := min(stride, steps - done):
        wanted = [each.after(done) for each in expected]
        answers = answer([(each.ids or [])[:done] for each in expected], count)
        same = list(map(Answer.leading_matches, answers, wanted))
        known = min(count, min(same) + 1)
        for row, got, want, matches in zip(rows, answers, wanted, same, strict=True):
            both_end = {*got.ends} & {*want.ends}
            row["agrees"] += [step < matches or step in both_end for step in range(known)]
            row["divergences"] += [got.divergence_from(want, step) for step in range(known)]
        done, stride = done + known, (2 * known + 2) * can_be_fed
    return rows
