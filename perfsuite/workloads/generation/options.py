"""The keys of a `generation` workload."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from perfsuite.sdk import JOB, UNDER_TEST, Count, Doc, Names, PathText, WorkloadOptions

_DEFAULT_PROMPT_TOKENS = 128
_MOST_TOKENS = 10_000_000  # in one call


@dataclass(frozen=True, kw_only=True)
class GenerationOptions(WorkloadOptions):
    NOT_IN_FINGERPRINT: ClassVar[frozenset[str]] = WorkloadOptions.NOT_IN_FINGERPRINT | {"revision"}

    model: Annotated[
        PathText, UNDER_TEST, Doc("A hub id, or a folder relative to the matrix file.")
    ]
    revision: Annotated[str | None, UNDER_TEST, Doc("A branch, tag or commit on the Hub.")] = None
    prompt_tokens: Annotated[
        Count | None, JOB, Doc("The default is 128, or the length of each of `prompts`.")
    ] = None
    new_tokens: Annotated[Count, JOB, Doc("Exactly this many, for each prompt.")] = 32
    batch_size: Annotated[Count, JOB, Doc("Prompts in each call.")] = 1
    prompts: Annotated[Names, JOB, Doc("Your own, taken in turn.")] = field(default_factory=list)
    numbered: Annotated[
        bool, JOB, Doc("false leaves out the number that keeps a prefix cache from helping.")
    ] = True

    def __post_init__(self) -> None:
        if not all(text.strip() for text in self.prompts):
            raise ValueError("one of `prompts` is empty.")
        if self.batch_size > 1 and self.length is None:
            raise ValueError("the prompts of a batch need one length. Set `prompt_tokens`.")
        if (tokens := self.batch_size * ((self.length or 0) + self.new_tokens)) > _MOST_TOKENS:
            raise ValueError(f"a call would have {tokens:,} tokens. The limit is {_MOST_TOKENS:,}.")

    @property
    def length(self) -> int | None:
        """Of every prompt. None where each keeps its own."""
        return self.prompt_tokens or (None if self.prompts else _DEFAULT_PROMPT_TOKENS)
