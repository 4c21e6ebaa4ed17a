"""Each call's prompts, put together from tokens so that a measured worker needs no tokenizer."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

from perfsuite.sdk import CaseError
from perfsuite.workloads.generation.options import GenerationOptions

Tokens = list[int]

LARGEST_NUMBER = 9_999_999


def own_passages() -> list[str]:
    return Path(__file__).with_name("passages.txt").read_text().splitlines()


@dataclass(frozen=True)
class Prompts:
    """Its fields are JSON."""

    texts: list[Tokens]
    runs_on: bool  # from one text into the next, where one is too short
    digits: list[Tokens]
    stop: Tokens  # after the number
    # The tokenizer's own, around every prompt.
    opening: Tokens
    closing: Tokens
    length: int | None
    seed: int
    is_numbered: bool

    @classmethod
    def of(cls, options: GenerationOptions, tokenizer: Any) -> Prompts:
        def tokens(text: str) -> Tokens:
            return list(tokenizer.encode(text, add_special_tokens=False).ids)

        own = options.prompts or options.dataset
        passages = own_passages()
        texts = list(map(tokens, options.prompts or (f" {line}" for line in passages)))
        if not all(texts):
            raise CaseError("the tokenizer finds no tokens in one of the prompts")
        whole = tokenizer.encode(passages[0])
        start = whole.special_tokens_mask.index(0)
        opening, closing = whole.ids[:start], whole.ids[start + len(tokens(passages[0])) :]
        shortest = min(options.cycle.get("prompt_tokens", [options.length or 0]))
        if 0 < shortest <= (special := len(opening + closing)):
            raise CaseError(f"`prompt_tokens` must be over the {special} that this tokenizer adds")
        return cls(
            texts=texts,
            runs_on=not own,
            digits=[tokens(str(digit)) for digit in range(10)],
            stop=tokens(".\n" if own else "."),
            opening=opening,
            closing=closing,
            length=options.length,
            seed=options.seed,
            is_numbered=options.numbered,
        )

    @property
    def longest(self) -> int:
        number = self._number(LARGEST_NUMBER)
        return self.length or len(self.opening + number + max(self.texts, key=len) + self.closing)

    def prompt(self, index: int) -> Tokens:
        first = (self.seed + index) % len(self.texts)
        texts = self.texts[first:] + self.texts[:first] if self.runs_on else [self.texts[first]]
        body = self._number(index) + texts[0]
        if self.length:
            endless = chain(self._number(index), cycle(chain.from_iterable(texts)))
            body = list(islice(endless, self.length - len(self.opening + self.closing)))
        return self.opening + body + self.closing

    def number_as_text(self, index: int) -> str:
        return f"{self._digits(index)}.\n" if self.is_numbered else ""

    def _number(self, index: int) -> Tokens:
        tokens = [token for digit in self._digits(index) for token in self.digits[int(digit)]]
        return tokens + self.stop if self.is_numbered else []

    def _digits(self, index: int) -> str:
        """The last digit comes first, as that is the one which changes."""
        return str(index % (LARGEST_NUMBER + 1))[::-1]
