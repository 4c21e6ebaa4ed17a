"""The keys of a `generation` workload."""

from dataclasses import dataclass, field
from typing import Annotated

from perfsuite.sdk import JOB, Count, Doc, Names
from perfsuite.workloads.hub import ModelOptions

_DEFAULT_PROMPT_TOKENS = 128
MOST_TOKENS = 10_000_000  # in one call


@dataclass(frozen=True, kw_only=True)
class GenerationOptions(ModelOptions):
    prompt_tokens: Annotated[
        Count | None, JOB, Doc("The default is 128, or the length of each of `prompts`.")
    ] = None
    new_tokens: Annotated[Count, JOB, Doc("For each prompt that gives no length.")] = 32
    batch_size: Annotated[Count, JOB, Doc("Prompts in each call.")] = 1
    prompts: Annotated[Names, JOB, Doc("Your own, taken in turn.")] = field(default_factory=list)
    numbered: Annotated[
        bool, JOB, Doc("false leaves out the number that keeps a prefix cache from helping.")
    ] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_cycle_of("prompt_tokens", "new_tokens", "batch_size")
        if self.prompts and self.dataset:
            raise ValueError("the dataset has the prompts, so leave out `prompts`.")
        if self.dataset and self.batch_size > 1:
            raise ValueError("each sample of a dataset is one call, so leave out `batch_size`.")
        if not all(text.strip() for text in self.prompts):
            raise ValueError("one of `prompts` is empty.")
        batch, new = (self.most(key) for key in ("batch_size", "new_tokens"))
        if batch > 1 and self.length is None:
            raise ValueError("the prompts of a batch need one length. Set `prompt_tokens`.")
        if (tokens := batch * ((self.length or 0) + new)) > MOST_TOKENS:
            raise ValueError(f"a call would have {tokens:,} tokens. The limit is {MOST_TOKENS:,}.")

    @property
    def length(self) -> int | None:
        """This is every prompt's length, a cycle's longest, or None if each keeps its own."""
        own = self.prompts or self.dataset
        return self.most("prompt_tokens") or (None if own else _DEFAULT_PROMPT_TOKENS)

    def most(self, key: str) -> int:
        return self.largest.get(key) or getattr(self, key) or 0
