"""Times each line of the user's code, and the library call under it.

A sampler would be lighter, but Python handles its signal only after a native operator such as `@`
has ended, by when the next function may be running.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter
from types import CodeType, FrameType
from typing import Any, NamedTuple

from perfsuite.tracing.source import IMPORT, LIBRARY, USER, Spot

_DEEPEST = 40  # callers in a path


class _Spot(NamedTuple):
    code: CodeType | None  # None outside the user's code
    line: int
    library_call: str | None

    @property
    def by_file(self) -> Spot:
        return Spot(self.code and self.code.co_filename, self.line, self.library_call)


class LineTimer:
    def __init__(
        self, owner_of: Callable[[str], str], clock: Callable[[], float] = perf_counter
    ) -> None:
        self._clock = clock  # Any amount that grows can stand in for the seconds.
        self._seconds: dict[_Spot, float] = defaultdict(float)
        self._events: dict[_Spot, int] = defaultdict(int)  # each of which has slowed the spot
        self._paths: dict[tuple[_Spot, ...], float] = defaultdict(float)
        self._owner_of = owner_of
        self._spot = _Spot(None, 0, None)
        self._callers: list[_Spot] = []
        self._path: tuple[_Spot, ...] = ()
        self._calls_within = 0
        self._since = 0.0

    def by_spot(self) -> dict[Spot, tuple[float, int]]:
        """Give each spot's seconds, and the events of the tracing that count in them."""
        found: dict[Spot, tuple[float, int]] = {}
        for spot, seconds in self._seconds.items():
            before, events = found.get(spot.by_file, (0, 0))
            found[spot.by_file] = before + seconds, events + self._events[spot]
        return found

    def by_path(self) -> list[tuple[list[Spot], float]]:
        """Give the seconds of each spot together with the lines that called it."""
        return [([each.by_file for each in path], seconds) for path, seconds in self._paths.items()]

    def run(self, call: Callable[[], object]) -> None:
        earlier = sys.gettrace(), sys.getprofile()
        self._since = self._clock()
        sys.settrace(self._on_call)
        try:
            call()
        finally:
            sys.settrace(earlier[0])
            sys.setprofile(earlier[1])

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        now, owner, spot = self._clock(), self._owner_of(frame.f_code.co_filename), self._spot
        if owner == USER:
            entered = _Spot(frame.f_code, frame.f_lineno, None)
        elif owner == LIBRARY and spot.library_call is None:
            entered = _Spot(spot.code, spot.line, _python_name(frame))
            frame.f_trace_lines = False
        else:
            self._calls_within += 1
            return None
        self._callers.append(spot)
        sys.setprofile(self._on_native if owner == USER else None)
        self._move(now, entered)
        return self._within

    def _within(self, frame: FrameType, event: str, _: Any) -> Any:
        now = self._clock()
        if event == "line":
            self._move(now, _Spot(frame.f_code, frame.f_lineno, None))
        elif event == "return":
            caller = self._callers.pop()
            is_users = frame.f_back is not None and frame.f_back.f_code is caller.code
            sys.setprofile(self._on_native if is_users else None)
            self._move(now, caller)
        return self._within

    def _on_native(self, frame: FrameType, event: str, function: Any) -> None:
        now = self._clock()
        if event.startswith("c_") and frame.f_code is self._spot.code:
            name = _native_name(function) if event == "c_call" else None
            self._move(now, _Spot(frame.f_code, frame.f_lineno, name))

    def _move(self, now: float, spot: _Spot) -> None:
        self._seconds[self._spot] += now - self._since
        self._events[self._spot] += 1 + self._calls_within
        self._paths[(*self._path, self._spot)] += now - self._since
        if len(self._path) != len(self._callers):
            self._path = tuple(self._callers[:_DEEPEST])
        self._spot, self._calls_within = spot, 0
        self._since = self._clock()


def _python_name(frame: FrameType) -> str:
    """By its package, as the modules within one are seldom what the user wrote."""
    package = str(frame.f_globals.get("__name__", "")).partition(".")[0]
    if "importlib" in package and isinstance(name := frame.f_locals.get("name"), str):
        return IMPORT + name
    return f"{package}.{getattr(frame.f_code, 'co_qualname', frame.f_code.co_name)}"


def _native_name(function: Any) -> str:
    package = (getattr(function, "__module__", None) or "builtins").partition(".")[0]
    return f"{package}.{function.__qualname__}".removeprefix("builtins.")
