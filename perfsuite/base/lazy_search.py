"""Finds the work that a call has left undone, wherever it is in the call's result."""

from __future__ import annotations

import inspect
import itertools
import sys
import weakref
from collections import UserDict, UserList, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from enum import Enum, IntEnum
from functools import lru_cache
from types import AsyncGeneratorType, CoroutineType, GeneratorType, ModuleType
from typing import Any, NamedTuple

from perfsuite.base.leaves import DEEPEST, SCALARS, attributes, gives_an_array, is_standard


class Kind(IntEnum):
    LEAF = 0
    SEQUENCE = 1
    MAPPING = 2
    OBJECT = 3
    # The rest are lazy.
    AWAITABLE = 4
    ASYNC_STREAM = 5
    STREAM = 6
    FUTURE = 7
    DEVICE_ARRAY = 8


class _Within(IntEnum):
    """Says what the search has gone through on its way to a value."""

    CONTAINERS = 0  # only lists, dicts and the like
    OWN_OBJECTS = 1  # to which nothing but the result refers
    SHARED_OBJECTS = 2


class Place(NamedTuple):
    """Where a value stands. The holder is a list or dict of ours, so the value can be replaced."""

    holder: Any
    key: Any
    path: tuple[Any, ...] = ()

    @property
    def value(self) -> Any:
        return self.holder[self.key]


class _Opened(dict[str, Any]):
    """An object's attributes. It keeps the object, whose end might close what is in it."""

    __slots__ = ("source",)
    source: object


_ENDLESS = (itertools.count, itertools.cycle, itertools.repeat)


@lru_cache(maxsize=4096)  # Some code makes a class in each call.
def kind_of(kind: type) -> Kind:
    futures = sys.modules.get("concurrent.futures")
    rules = (
        (hasattr(kind, "block_until_ready"), Kind.DEVICE_ARRAY),
        (hasattr(kind, "readline"), Kind.LEAF),  # A file is no work of the call's.
        (issubclass(kind, Awaitable), Kind.AWAITABLE),
        (issubclass(kind, AsyncIterator), Kind.ASYNC_STREAM),
        (issubclass(kind, Iterator), Kind.STREAM),
        (futures and issubclass(kind, futures.Future), Kind.FUTURE),
        (issubclass(kind, dict | UserDict), Kind.MAPPING),
        (issubclass(kind, list | tuple | deque | UserList | set | frozenset), Kind.SEQUENCE),
        (issubclass(kind, (*SCALARS, type, ModuleType, Enum)), Kind.LEAF),
        (gives_an_array(kind) or is_standard(kind), Kind.LEAF),
    )
    return next((found for applies, found in rules if applies), Kind.OBJECT)


class LazySearch:
    """Tells a call's own lazy values from those of a client or a model that its result refers to.

    To finish one of the latter would break the program, or hang. So where something else refers
    to an object too, what it holds counts only once another value has stood in the same place.
    """

    def __init__(self) -> None:
        self._firsts: dict[tuple[Any, ...], Callable[[], object]] = {}  # by their paths

    def run(self, place: Place) -> tuple[list[Place], int]:
        """Give the places of the lazy values, and the steps taken, of which a leaf takes none.

        What holds them is replaced by lists and dicts. No variable of the caller's may hold the
        value at `place`, or it would seem shared.
        """
        found: list[Place] = []
        is_shared = sys.getrefcount(place.value) > 2  # The holder and the argument are two.
        return found, self._visit(place, is_shared, _Within.CONTAINERS, set(), found)

    def _visit(
        self, place: Place, is_shared: bool, within: _Within, seen: set[int], found: list[Place]
    ) -> int:
        value = place.value
        kind = kind_of(type(value))  # type: ignore[arg-type]
        if kind == Kind.LEAF or id(value) in seen or len(place.path) > DEEPEST:
            return 0
        seen.add(id(value))
        if kind > Kind.OBJECT:
            if self._is_work(place, kind, is_shared, within):
                found.append(place)
            return 1
        if kind == Kind.OBJECT:
            within = max(within, _Within.OWN_OBJECTS)
        if (is_shared and within) or type(value) is _Opened:
            within = _Within.SHARED_OBJECTS
            if kind == Kind.OBJECT and place.path and self._is_first(place):
                return 1
        contents, before = _contents(value, kind), len(found)
        is_list, steps = isinstance(contents, list), 1 + len(contents)
        if any(map(kind_of, set(map(type, contents if is_list else contents.values())))):
            for key in range(len(contents)) if is_list else contents:
                inner = Place(contents, key, (*place.path, key))
                # Beside those two, the original of the copied contents refers to it.
                steps += self._visit(inner, sys.getrefcount(inner.value) > 3, within, seen, found)
        if len(found) > before:
            place.holder[place.key] = contents
        return steps

    def _is_work(self, place: Place, kind: Kind, is_shared: bool, within: _Within) -> bool:
        value = place.value
        if kind == Kind.DEVICE_ARRAY:  # Waiting for it takes nothing from whoever else has it.
            return not getattr(value, "is_deleted", bool)()
        if within == _Within.CONTAINERS:
            return True
        if type(value) is CoroutineType:
            is_promise = inspect.getcoroutinestate(value) == inspect.CORO_CREATED
            if not is_promise:
                return False
        elif is_promise := hasattr(value, "add_done_callback"):
            # Whoever is to give a future its result refers to it.
            if value.cancelled() or not (is_shared or value.done()):
                return False
            is_shared = False
        if within == _Within.OWN_OBJECTS and not is_shared:
            return not isinstance(value, _ENDLESS)
        # Any other class of iterator may as well be a connection or a queue.
        is_promise |= isinstance(value, GeneratorType | AsyncGeneratorType)
        return is_promise and not self._is_first(place)

    def _is_first(self, place: Place) -> bool:
        if place.path not in self._firsts:
            self._firsts[place.path] = _reference_to(place.value)
        return self._firsts[place.path]() is place.value


def _contents(value: Any, kind: Kind) -> Any:
    """Copy what it holds, under the names that its outputs would have."""
    if kind == Kind.OBJECT or type(value) is _Opened:
        opened = _Opened(attributes(value) if kind == Kind.OBJECT else value)
        opened.source = value
        return opened
    if kind == Kind.MAPPING:
        return dict(value)
    return dict(value._asdict()) if hasattr(value, "_asdict") else list(value)


def _reference_to(value: object) -> Callable[[], object]:
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value
