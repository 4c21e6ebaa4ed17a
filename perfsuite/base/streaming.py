"""Tells whoever times a call that its tokens are coming."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

# Of the call in progress, in this thread or task.
LISTENER: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)


def tokens_arrived(count: int = 1) -> None:
    """Call it in the timed call: at the first token, and for the rest by the time that it ends."""
    if listener := LISTENER.get():
        listener(count)
