"""Does the work that a call only promises: awaits it, or goes through what it yields."""

from __future__ import annotations

import io
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import cache
from typing import Any

from perfsuite.base.streaming import tokens_arrived
from perfsuite.errors import CaseError

MOST_ITEMS = 1_000_000


def is_lazy(kind: type) -> bool:
    if issubclass(kind, Awaitable | AsyncIterator | Iterator):
        return not issubclass(kind, io.IOBase)
    return any(base.__module__ == "concurrent.futures._base" for base in kind.__mro__)


def holds_lazy(value: Any) -> bool:
    """Whether a plain list, tuple or dict has something to finish among its own items."""
    if type(value) not in (dict, list, tuple):
        return False
    return any(map(is_lazy, set(map(type, value.values() if type(value) is dict else value))))


def finish(value: Any, arrived: Callable[[], None] = tokens_arrived) -> Any:
    """What a caller would end up with: the awaited value, or the list of all that is yielded."""
    while is_lazy(type(value)):
        if isinstance(value, Awaitable):
            value = event_loop().run_until_complete(value)
        elif isinstance(value, AsyncIterator):
            value, arrived = event_loop().run_until_complete(_gather(value, arrived)), _uncounted
        elif isinstance(value, Iterator):
            value, arrived = _collect(value, arrived), _uncounted
        else:
            value = value.result()
    if not holds_lazy(value):
        return value
    if type(value) is dict:
        return {key: finish(item, arrived) for key, item in value.items()}
    return type(value)(finish(item, arrived) for item in value)


async def finish_as_task(value: Any) -> Any:
    """As `finish`, within a loop that is running."""
    while isinstance(value, Awaitable):
        value = await value
    return (
        await _gather(value, tokens_arrived) if isinstance(value, AsyncIterator) else finish(value)
    )


@cache
def event_loop() -> Any:
    """One for the worker's life, and the factory's own if it set one: clients bind to a loop."""
    import asyncio

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            if not (loop := asyncio.get_event_loop()).is_closed():
                return loop
        except RuntimeError:
            pass  # there is none, as after asyncio.run
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    return loop


def _collect(stream: Iterator[Any], arrived: Callable[[], None]) -> list[Any]:
    items: list[Any] = []
    for item in stream:
        _take(item, items, arrived)
    return items


async def _gather(stream: AsyncIterator[Any], arrived: Callable[[], None]) -> list[Any]:
    items: list[Any] = []
    async for item in stream:
        _take(item, items, arrived)
    return items


def _take(item: Any, items: list[Any], arrived: Callable[[], None]) -> None:
    arrived()
    items.append(item)
    if len(items) > MOST_ITEMS:
        raise CaseError(f"one call yields over {MOST_ITEMS:,} items. Does it ever end?")


def _uncounted() -> None:
    """What a stream's items yield in their turn is part of those items."""
