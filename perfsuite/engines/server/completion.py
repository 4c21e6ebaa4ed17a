"""Reads the events of one streamed answer, and holds it to what was asked."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from perfsuite.base.streaming import holds_a_token, text_in
from perfsuite.sdk import ProgramError, tokens_arrived
from perfsuite.sdk.components import token_key
from perfsuite.sdk.server import RefusedError

_END = "[DONE]"
_CUT_OFF = "length"
# A stream has run on if it has so many times the chunks that its tokens need. A proxy may split
# a token's text, and a server may add a few chunks of its own.
_MOST_CHUNKS_FOR_A_TOKEN, _SPARE_CHUNKS = 8, 64


@dataclass
class _Answer:
    pieces: list[str] = field(default_factory=list)  # one for each chunk that had a token
    ids: list[int] = field(default_factory=list)
    likeliest: list[dict[str, float]] = field(default_factory=list)
    reason: str | None = None  # why it has finished

    @property
    def has_begun(self) -> bool:
        return bool(self.pieces or self.reason)


class Completion:
    """Collects the answer to one request, which has one prompt or a batch."""

    def __init__(self, prompts: int, new_tokens: int) -> None:
        self._answers, self._new_tokens = [_Answer() for _ in range(prompts)], new_tokens
        self._usage: dict[int, tuple[int, int]] = {}  # that came with an answer's chunk
        self._totals: list[tuple[int, int]] = []  # that came by themselves
        self.asked = prompts * new_tokens
        self.generated = 0
        self.prompt_tokens: int | None = None  # that the server has read, if it tells

    def read(self, events: Iterable[str]) -> None:
        for data in events:
            if data == _END:
                break
            try:
                self._take(json.loads(data))
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise ProgramError(
                    f"the server's stream is broken: it sent {data!r:.200}"
                ) from error
        self._count_tokens()
        tokens_arrived(max(0, round(self.generated / len(self._answers)) - 1))

    def named(self) -> dict[str, Any]:
        """Give ids and likeliest tokens only if they are whole, as a server may skip some."""
        answers = self._answers
        is_short = self.generated < self.asked
        found: dict[str, Any] = {"has_ended": [is_short and e.reason != _CUT_OFF for e in answers]}
        # The end of an answer may have been counted, and not sent.
        fewest = self.generated - sum(found["has_ended"])
        has_ids = sum(len(each.ids) for each in answers) >= max(1, fewest)
        if has_ids:
            found["tokens"] = [each.ids for each in answers]
        else:
            found["text"] = [each.pieces for each in answers]
        steps = [len(each.ids if has_ids else each.pieces) for each in answers]
        if sum(steps) >= fewest and steps == [len(each.likeliest) for each in answers]:
            found["likeliest"] = [each.likeliest for each in answers]
        return found

    def _take(self, event: dict[str, Any]) -> None:
        if error := event.get("error"):
            has_begun = any(each.has_begun for each in self._answers)
            words = error.get("message", error) if isinstance(error, dict) else error
            kind = ProgramError if has_begun else RefusedError
            raise kind(f"the server sent an error: {words!s:.300}")
        index = None
        for choice in event.get("choices") or ():
            self._take_choice(self._answers[index := choice.get("index", 0)], choice)
        if usage := event.get("usage"):
            counts = int(usage["prompt_tokens"]), int(usage["completion_tokens"])
            if index is None:
                self._totals.append(counts)
            else:
                self._usage[index] = counts

    def _take_choice(self, answer: _Answer, choice: dict[str, Any]) -> None:
        had_begun, logprobs = answer.has_begun, choice.get("logprobs") or {}
        told = [each["id"] for each in logprobs.get("content") or () if "id" in each]
        if told or holds_a_token(choice):
            answer.pieces.append(text_in(choice))
            answer.ids += choice.get("token_ids") or told
            answer.likeliest += _likeliest(logprobs)
        answer.reason = choice.get("finish_reason") or answer.reason
        if answer.has_begun and not had_begun and all(e.has_begun for e in self._answers):
            tokens_arrived()
        if len(answer.pieces) > _MOST_CHUNKS_FOR_A_TOKEN * self._new_tokens + _SPARE_CHUNKS:
            raise ProgramError(
                f"the server's stream runs on, far past its {self._new_tokens} tokens"
            )

    def _count_tokens(self) -> None:
        answers = self._answers
        if not all(each.reason for each in answers):
            raise ProgramError("the server's stream ended before its answer did")
        # TensorRT-LLM sends a total for each prompt.
        totals = self._totals if len(self._totals) == len(answers) else self._totals[-1:]
        if reports := totals or list(self._usage.values()):
            self.prompt_tokens, self.generated = map(sum, zip(*reports, strict=True))
        if not self.generated:
            self.generated = sum(map(self._length_without_usage, answers))
        is_cut_off = all(each.reason == _CUT_OFF for each in answers)
        if self.generated > self.asked or (is_cut_off and self.generated < self.asked):
            advice = ". Give it a longer context." * (self.generated < self.asked)
            raise ProgramError(
                f"the server stopped after {self.generated} tokens, not {self.asked}{advice}"
            )
        for reason in {each.reason for each in answers} & {"abort", "error"}:
            raise ProgramError(f"the server gave up its answer, for the reason {reason!r}")

    def _length_without_usage(self, answer: _Answer) -> int:
        if answer.reason == _CUT_OFF:
            return self._new_tokens
        return min(self._new_tokens, len(answer.ids or answer.pieces))


def _likeliest(logprobs: dict[str, Any]) -> Iterator[dict[str, float]]:
    """Read each step's log-probabilities, in the form of OpenAI's chats or of its completions."""
    steps = [
        {
            token_key(each["id"]) if "id" in each else each["token"]: each["logprob"]
            for each in step.get("top_logprobs") or ()
        }
        for step in logprobs.get("content") or ()
    ]
    for step in steps or logprobs.get("top_logprobs") or ():
        yield {key: value for key, value in (step or {}).items() if value is not None}
