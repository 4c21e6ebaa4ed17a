"""Tells whoever times a call that its tokens are coming."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# Of the call in progress, in this thread or task.
LISTENER: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)


def tokens_arrived(count: int = 1) -> None:
    """Call it in the timed call: at the first token, and for the rest by the time that it ends."""
    if listener := LISTENER.get():
        listener(count)


def is_empty(item: object) -> bool:
    """Say whether a stream's item holds no token, as one that opens it before any work does."""
    if isinstance(item, str | bytes | list | tuple | dict) and not item:
        return True
    choices = _field(item, "choices")
    return isinstance(choices, list) and not any(map(holds_a_token, choices))


def holds_a_token(choice: object) -> bool:
    """Look at one choice of a chunk in OpenAI's form, as JSON or as a client's object."""
    calls_a_tool = _field(_field(choice, "delta"), "tool_calls")
    return bool(text_in(choice) or _field(choice, "token_ids") or calls_a_tool)


def text_in(choice: object) -> str:
    """Give what a choice adds to its answer. Servers have two names for a model's reasoning."""
    delta = _field(choice, "delta")
    reasoning = _field(delta, "reasoning_content") or _field(delta, "reasoning")
    parts = (reasoning, _field(delta, "content") or _field(choice, "text"))
    return "".join(part for part in parts if isinstance(part, str))


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)
