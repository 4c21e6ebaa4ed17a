"""Makes the inputs of a call, from a number and from a size, a text or a conversation."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from perfsuite.sdk import Context, Tensors
from perfsuite.sdk.components import COMPLETIONS
from perfsuite.workloads import language_files as files
from perfsuite.workloads.generation import conversations
from perfsuite.workloads.generation.conversations import Messages
from perfsuite.workloads.generation.prompts import Prompts, Tokens, own_passages

_NO_TEMPLATE = "the model has no chat template, so the contents of a conversation were joined"


class Requests:
    """A request has each prompt as tokens, and as `messages` too if they are conversations."""

    def __init__(self, prompts: Prompts, folder: Path, tokenizer: Path, context: Context) -> None:
        self.prompts, self._folder, self._context = prompts, folder, context
        self._tokenizer_file = tokenizer
        self._has_noted = False

    @cached_property
    def tokenizer(self) -> Any:
        return files.load_tokenizer(self._tokenizer_file)

    def tokens(self, text: str) -> Tokens:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def text_of(self, tokens: Tokens) -> str:
        """Write out a prompt, without the tokens that the tokenizer would put around it again."""
        opening, closing = self.prompts.opening, self.prompts.closing
        start = len(opening) * (tokens[: len(opening)] == opening)
        end = len(tokens) - len(closing) * (tokens[len(tokens) - len(closing) :] == closing)
        return str(self.tokenizer.decode(tokens[start:end], skip_special_tokens=False))

    def of_tokens(self, rows: list[Tokens], new_tokens: int) -> Tensors:
        """Where one side's server makes a conversation of every prompt, all engines get that."""
        if COMPLETIONS not in self._context.refused:
            return _request(rows, None, new_tokens)
        chats = [[{"role": "user", "content": self.text_of(row)}] for row in rows]
        return _request(
            list(map(self._written_out, chats)) if self._template else rows, chats, new_tokens
        )

    def of_conversation(self, messages: Messages, number: int, new_tokens: int) -> Tensors:
        messages = conversations.numbered(messages, self.prompts.number_as_text(number))
        return _request([self._written_out(messages)], [messages], new_tokens)

    def of_text(self, text: str, number: int, new_tokens: int) -> Tensors:
        prompts = dataclasses.replace(self.prompts, texts=[self.tokens(text)])
        return self.of_tokens([prompts.prompt(number)], new_tokens)

    def with_other_prompts(self, request: Tensors, number: int) -> Tensors:
        """Put prose that has nothing to do with them in the place of a request's prompts."""
        passages = own_passages()
        # Our own prompts start at their number, and run on into the passages after it.
        first = self.prompts.seed + number * len(request["prompts"]) + len(passages) // 2
        text = " ".join(islice(cycle(passages), first % len(passages), first % len(passages) + 2))

        def as_long(length: int) -> Tokens:
            return list(islice(cycle(self.tokens(text)), max(1, length)))

        if chats := request["messages"]:
            length = len(self.tokens(conversations.joined(chats[0])))
            other = [{"role": "user", "content": self.tokenizer.decode(as_long(length))}]
            return _request([self._written_out(other)] * len(chats), [other] * len(chats), 0)
        opening, closing = self.prompts.opening, self.prompts.closing
        rows = request["prompts"]
        return _request(
            [opening + as_long(len(rows[0]) - len(opening + closing)) + closing] * len(rows),
            None,
            0,
        )

    @cached_property
    def _template(self) -> Callable[[Messages], str] | None:
        return conversations.chat_template(self._folder)

    def _written_out(self, messages: Messages) -> Tokens:
        if self._template:
            return self.tokens(self._template(messages))
        if not (self._has_noted or COMPLETIONS in self._context.refused):
            self._has_noted = True
            self._context.emit("note", _NO_TEMPLATE)
        plain = self.tokens(conversations.joined(messages))
        return self.prompts.opening + plain + self.prompts.closing


def _request(rows: list[Tokens], chats: list[Messages] | None, new_tokens: int) -> Tensors:
    return {
        "prompts": rows,
        "messages": chats,
        "begun": [[] for _ in rows],
        "new_tokens": new_tokens,
        "is_checked": False,
    }
