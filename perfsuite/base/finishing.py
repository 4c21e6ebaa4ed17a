"""Does the work that a call only promises: awaits it, or goes through what it yields."""

from __future__ import annotations

import sys
import threading
import warnings
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import cache
from typing import Any

from perfsuite.base.lazy_search import Kind, LazySearch, Place, kind_of
from perfsuite.base.streaming import is_empty, tokens_arrived
from perfsuite.errors import CaseError

MOST_ITEMS = 1_000_000

_AWAITED = (Kind.AWAITABLE, Kind.ASYNC_STREAM)
_STREAMS = (Kind.STREAM, Kind.ASYNC_STREAM)
_LOOP_THREAD: list[threading.Thread] = []
_STARTING = threading.Lock()


class Finisher:
    """Finishes the results of one callable, at a cost that does not show in a plain call's time.

    A type of result in which a search has found nothing is `plain`, and is not searched in the
    timing again. `finish_all` searches it once the clock has stopped, and takes that back if it
    finds work.

    Each method takes the result in a list of its own, as the search counts the references to it.
    `free_steps` is the size up to which a result is searched in every call all the same.
    """

    def __init__(self) -> None:
        self.plain: set[object] = set()
        self._search = LazySearch()
        self._has_held_work: set[object] = set()
        self._has_awaited = False

    @property
    def runs_as_task(self) -> bool:
        return self._has_awaited and not _LOOP_THREAD

    def finish(self, box: list[Any], free_steps: int) -> Any:
        """Give what a caller would end up with: awaited values, and lists of what is yielded."""
        for place, kind, arrived in self._work(box, free_steps):
            if kind in _AWAITED:
                self._has_awaited = True
                place.holder[place.key] = _run(_as_task(place.value, kind, arrived))
            else:
                place.holder[place.key] = _in_this_thread(place.value, kind, arrived)
        return box[0]

    async def finish_as_task(self, box: list[Any], free_steps: int) -> Any:
        """As `finish`, within a loop that is running."""
        for place, kind, arrived in self._work(box, free_steps):
            place.holder[place.key] = await _as_task(place.value, kind, arrived)
        return box[0]

    def finish_all(self, box: list[Any]) -> Any:
        plain, known = set(self.plain), len(self._has_held_work)
        self.plain.clear()
        result = self.finish(box, sys.maxsize)
        if len(self._has_held_work) == known:
            self.plain |= plain
        return result

    def _work(
        self, box: list[Any], free_steps: int
    ) -> Iterator[tuple[Place, Kind, Callable[[], None]]]:
        """Yield each lazy value, to be replaced by its outcome, which is then searched too."""
        waiting: deque[tuple[Place, int, Callable[[], None]]]
        waiting = deque([(Place(box, 0), 0, tokens_arrived)])
        while waiting:
            start, depth, arrived = waiting.popleft()
            key = (depth, type(start.value)) if depth else type(start.value)
            if key in self.plain:
                continue
            places, steps = self._search.run(start)
            if places:
                self._has_held_work.add(key)
            elif key not in self._has_held_work and not 0 < steps <= free_steps:
                self.plain.add(key)
            kinds = [(place, kind_of(type(place.value))) for place in places]  # type: ignore[arg-type]
            # Streams come first, as a future beside one may wait for its end.
            for place, kind in sorted(kinds, key=lambda each: each[1] not in _STREAMS):
                yield place, kind, arrived
                if kind != Kind.DEVICE_ARRAY:
                    waiting.append((place, depth + 1, _uncounted if kind in _STREAMS else arrived))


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


def _run(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run it on the loop, which gets a thread of its own once several callers need it at once."""
    if not _LOOP_THREAD and threading.current_thread() is threading.main_thread():
        return event_loop().run_until_complete(coroutine)
    import asyncio

    with _STARTING:
        if not _LOOP_THREAD:
            _LOOP_THREAD.append(threading.Thread(target=event_loop().run_forever, daemon=True))
            _LOOP_THREAD[0].start()
    return asyncio.run_coroutine_threadsafe(coroutine, event_loop()).result()


def _in_this_thread(value: Any, kind: Kind, arrived: Callable[[], None]) -> Any:
    if kind == Kind.STREAM:
        return _collect(value, arrived)
    if kind == Kind.FUTURE:
        return value.result()
    value.block_until_ready()
    return value


async def _as_task(value: Any, kind: Kind, arrived: Callable[[], None]) -> Any:
    if kind == Kind.AWAITABLE:
        return await value
    if kind == Kind.ASYNC_STREAM:
        return await _gather(value, arrived)
    if kind == Kind.STREAM:
        return _collect(value, arrived)
    import asyncio

    # To wait for these in the loop's own thread would hold up all the other calls.
    if kind == Kind.FUTURE:
        return await asyncio.wrap_future(value)
    return await asyncio.to_thread(_in_this_thread, value, kind, arrived)


def _collect(stream: Iterator[Any], arrived: Callable[[], None]) -> list[Any]:
    taken = _Taken(arrived)
    for item in stream:
        taken.add(item)
    return taken.items


async def _gather(stream: AsyncIterator[Any], arrived: Callable[[], None]) -> list[Any]:
    taken = _Taken(arrived)
    async for item in stream:
        taken.add(item)
    return taken.items


class _Taken:
    """A stream's items. Each counts as a token, from the first that is not empty."""

    def __init__(self, arrived: Callable[[], None]) -> None:
        self.items: list[Any] = []
        self._arrived, self._has_begun = arrived, False

    def add(self, item: Any) -> None:
        if self._has_begun or not is_empty(item):
            self._has_begun = True
            self._arrived()
        self.items.append(item)
        if len(self.items) > MOST_ITEMS:
            raise CaseError(f"one call yields over {MOST_ITEMS:,} items. Does it ever end?")


def _uncounted() -> None:
    """What a stream's items yield in their turn is part of those items."""
