"""The ways in which an OpenAI-style server may take a request, from the most exact on."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from perfsuite.sdk.components import COMPLETIONS, LIKELIEST

TOKEN_IDS = "token ids"
# Some servers refuse a field that they do not know, and others pass over it.
_FIELDS = ("stream_options", "ignore_eos", "min_tokens", "return_token_ids")
_CHECKED_FIELDS = ("logprobs", "return_tokens_as_token_ids")


@dataclass(frozen=True)
class Dialect:
    """It is what a server takes: of token ids, completions and the fields that not all know."""

    takes: frozenset[str]

    @property
    def refused(self) -> set[str]:
        return {TOKEN_IDS, COMPLETIONS, *_FIELDS} - self.takes

    @property
    def is_chat(self) -> bool:
        return COMPLETIONS not in self.takes

    @property
    def path(self) -> str:
        return "/v1/chat/completions" if self.is_chat else "/v1/completions"

    def __str__(self) -> str:
        prompts = "messages" if self.is_chat else TOKEN_IDS if TOKEN_IDS in self.takes else "text"
        return f"{prompts} to {self.path}"

    def fields(self, new_tokens: int) -> dict[str, Any]:
        values = {
            "stream_options": {"include_usage": True},
            "ignore_eos": True,
            "min_tokens": new_tokens,
            "return_token_ids": True,  # so that a first token which has no text still shows
            "logprobs": True if self.is_chat else LIKELIEST,
            "return_tokens_as_token_ids": True,
        }
        taken = {name: value for name, value in values.items() if name in self.takes}
        if self.is_chat and "logprobs" in taken:
            taken["top_logprobs"] = LIKELIEST
        return {"max_tokens": new_tokens, "temperature": 0, "stream": True, **taken}

    def with_fields(self, refused: Collection[str]) -> Iterator["Dialect"]:
        return self._with_some(_FIELDS, refused)

    def for_a_check(self, refused: Collection[str]) -> Iterator["Dialect"]:
        """Ask for each step's likeliest tokens too, which would slow a timed call down."""
        return self._with_some(_CHECKED_FIELDS, refused)

    def _with_some(self, names: Collection[str], refused: Collection[str]) -> Iterator["Dialect"]:
        """Yield each choice of the fields, from all of them to none."""
        allowed = [name for name in names if name not in refused]
        for count in reversed(range(len(allowed) + 1)):
            yield from (Dialect(self.takes.union(each)) for each in combinations(allowed, count))


def forms_of_prompt(refused: Collection[str]) -> list[Dialect]:
    forms = [frozenset({TOKEN_IDS, COMPLETIONS}), frozenset({COMPLETIONS}), frozenset()]
    return [Dialect(form) for form in forms if form.isdisjoint(refused)]
