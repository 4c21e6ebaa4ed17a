"""Reads the events of one streamed completion, and holds it to what was asked."""

import json
from collections.abc import Iterable
from typing import Any

from perfsuite.sdk import ProgramError, tokens_arrived

_END = "[DONE]"


class Completion:
    """Collects the answer to one request, which has one prompt or a batch."""

    def __init__(self, prompts: list[list[int]], new_tokens: int) -> None:
        self._prompts, self._new_tokens = prompts, new_tokens
        self._silent = set(range(len(prompts)))  # the answers that have not begun
        self._finished: dict[int, str] = {}
        self._usage: dict[int | None, tuple[int, int]] = {}  # of each answer, or under None of all
        self.pieces: list[list[str]] = [[] for _ in prompts]
        self.ids: list[list[int]] = [[] for _ in prompts]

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
        self._require_whole()
        tokens_arrived(self._new_tokens - 1)

    def named(self) -> dict[str, Any]:
        if all(len(each) == self._new_tokens for each in self.ids):
            return {"tokens": self.ids}
        return {"text": self.pieces}

    def _take(self, event: dict[str, Any]) -> None:
        if error := event.get("error"):
            raise ProgramError(f"the server sent an error: {words_of(error)}")
        index = None
        for choice in event.get("choices") or ():
            self._take_choice(index := choice.get("index", 0), choice)
        if usage := event.get("usage"):
            self._usage[index] = int(usage["prompt_tokens"]), int(usage["completion_tokens"])

    def _take_choice(self, index: int, choice: dict[str, Any]) -> None:
        text, reason = choice.get("text") or "", choice.get("finish_reason")
        if text:
            self.pieces[index].append(str(text))
        told = (choice.get("logprobs") or {}).get("content") or ()
        self.ids[index] += choice.get("token_ids") or [each["id"] for each in told if "id" in each]
        if reason:
            self._finished[index] = reason
        # A server may open with an empty chunk, before it has done any work.
        if (text or reason) and index in self._silent:
            self._silent.remove(index)
            tokens_arrived(0 if self._silent else 1)

    def _require_whole(self) -> None:
        count = len(self._prompts)
        if len(self._finished) < count:
            raise ProgramError("the server's stream ended before its answer did")
        if not self._usage:
            raise ProgramError(
                "the server does not report `usage` in a stream, so its tokens cannot be counted"
            )
        reports = [self._usage[None]] if None in self._usage else self._usage.values()
        read, written = map(sum, zip(*reports, strict=True))
        if written != (wanted := count * self._new_tokens):
            reasons = ", ".join(sorted(set(map(repr, self._finished.values()))))
            raise ProgramError(
                f"the server stopped after {written} tokens, not {wanted} (for {reasons})"
            )
        if read < (sent := sum(map(len, self._prompts))):
            raise ProgramError(
                f"the server read {read} of the prompt's {sent} tokens. Give it a longer context."
            )


def words_of(error: Any) -> str:
    return str(error.get("message", error) if isinstance(error, dict) else error)[:300]
