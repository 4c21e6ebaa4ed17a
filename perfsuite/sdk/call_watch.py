"""Looks at what timed calls return, once the clock has stopped."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any

from perfsuite.base.non_finite import non_finite
from perfsuite.sdk.engine import Watcher

# Looking may take this long, and as long again as the calls did.
_FREE_SECONDS = 2.0
# Peak memory is read after these, so their outputs are not copied from a device.
_CALLS_OF_THE_MEMORY_PROBE = 2
_SHARED_BY_ALL = (bool, int, type(None))


class CallWatch:
    def __init__(self, named: Callable[[Any], Any], habits: Watcher) -> None:
        self._named = named
        self._habits = habits
        self._calls = 0
        self._credit = _FREE_SECONDS
        self._fell_behind = False
        self._first_seen: dict[tuple[str, str], int] = {}

    def look(self, held: list[Any], calls: int, seconds: float) -> None:
        """Inspect `held[0]`, the result of the last of `calls` calls that took `seconds` each."""
        self._calls += calls
        self._credit += calls * seconds
        # The list and getrefcount's argument are two references.
        is_kept = sys.getrefcount(held[0]) > 2 and not isinstance(held[0], _SHARED_BY_ALL)
        self._habits.observe(seconds, result_is_kept=is_kept)
        if self._credit < 0:
            self._fell_behind = True
            return
        start, may_copy = perf_counter(), self._calls > _CALLS_OF_THE_MEMORY_PROBE
        # An output that cannot be read is reported where outputs are compared.
        with contextlib.suppress(Exception):
            result = self._named(held[0]) if may_copy else held[0]
            for found in non_finite(result, may_copy=may_copy):
                self._first_seen.setdefault(found, self._calls)
        self._credit -= perf_counter() - start

    def findings(self) -> dict[str, Any]:
        notes = list(self._habits.notes())
        if self._fell_behind:
            notes.append(
                "its outputs take longer to search for NaN than to compute, so not all were"
            )
        seen = [[name, kind, call] for (name, kind), call in self._first_seen.items()]
        return {"non_finite": seen, "notes": notes, "looks_cached": self._habits.looks_cached()}
