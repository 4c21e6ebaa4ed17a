"""The user's functions. Each one's time includes its library calls, as it is what one can edit."""

import linecache
import re
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import median
from time import perf_counter
from types import CodeType
from typing import Any

import perfsuite
from perfsuite.engines.python.line_timer import LineTimer, Spot
from perfsuite.sdk import Call, Node, Profiler

_PLAIN = "Python"  # in place of a library call
_MOST_SECONDS_AN_EVENT = 1e-5
_LEAST_KEPT = 0.05  # of a spot's time, once the tracing's own is taken off
_MOST_LINES = 20
_INNER = re.compile(r"\.<locals>|\.<(listcomp|setcomp|dictcomp|genexpr)>")


class PythonProfiler(Profiler):
    def __init__(self, root: Path) -> None:
        super().__init__()
        self._top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
        self._owner_of = cache(self._find_owner)
        self._timers: list[LineTimer] = []
        self._overheads: list[float] = []

    def profile(self, call: Call) -> None:
        start = perf_counter()
        call()
        plain = perf_counter() - start
        timer = LineTimer(self._owner_of)
        timer.run(call)
        self._timers.append(timer)
        self._overheads.append(sum(timer.seconds.values()) - plain)

    def finish(self, folder: Path) -> list[dict[str, Any]]:
        functions: dict[str, dict[Spot, list[float]]] = defaultdict(dict)
        for spot, seconds in self._spots().items():
            if name := _function_name(spot.code) if spot.code else spot.library_call:
                functions[name][spot] = seconds
        code, overhead = {}, self._overhead
        for name, spots in functions.items():
            hottest = sorted(spots, key=lambda spot: -median(spots[spot]))
            node = Node("", name, hottest[0].library_call or _PLAIN)
            for call, parts in enumerate(zip(*spots.values(), strict=True)):
                self.add(node, sum(parts), call=call)
            code[name] = self._describe(hottest, spots) | {"overhead": overhead}
        return [row | {"code": code[row["name"]]} for row in super().finish(folder)]

    @property
    def _events(self) -> float:
        return max(1, median(sum(timer.events.values()) for timer in self._timers))

    @property
    def _overhead(self) -> float:
        """The seconds that tracing adds to a call."""
        return min(max(median(self._overheads), 0), _MOST_SECONDS_AN_EVENT * self._events)

    def _spots(self) -> dict[Spot, list[float]]:
        """Seconds in each call. Tracing slows plain Python more than native code, by its events."""
        cost = self._overhead / self._events
        spots = dict.fromkeys(spot for timer in self._timers for spot in timer.seconds)
        return {
            spot: [
                max(
                    timer.seconds[spot] - cost * timer.events[spot],
                    _LEAST_KEPT * timer.seconds[spot],
                )
                for timer in self._timers
            ]
            for spot in spots
        }

    def _describe(self, hottest: list[Spot], seconds: dict[Spot, list[float]]) -> dict[str, Any]:
        codes = [spot.code for spot in hottest if spot.code]
        if not codes:
            return {"lines": []}
        numbers = [n for code in set(codes) for _, _, n in code.co_lines() if n]
        lines = [
            {
                "line": spot.line,
                "source": linecache.getline(codes[0].co_filename, spot.line).strip()[:200],
                "op": spot.library_call or _PLAIN,
                "seconds": median(seconds[spot]),
            }
            for spot in hottest[:_MOST_LINES]
        ]
        file = Path(codes[0].co_filename).relative_to(self._top).as_posix()
        return {"file": file, "span": [min(numbers), max(numbers)], "lines": lines}

    def _find_owner(self, name: str) -> str:
        file = Path(name)
        if file.is_relative_to(Path(perfsuite.__file__).parent):
            return "perfsuite"
        if not file.is_relative_to(self._top):
            return "library"
        has_a_python = Path(sys.base_prefix).is_relative_to(self._top)
        is_installed = "-packages" in str(file.relative_to(self._top)) or (
            has_a_python and file.is_relative_to(sys.base_prefix)
        )
        return "library" if is_installed else "user"


def _function_name(code: CodeType) -> str:
    """With no folder or line, which differ between the sides."""
    file = Path(code.co_filename)
    module = file.parent.name if file.stem == "__init__" else file.stem
    return _INNER.sub("", f"{module}.{getattr(code, 'co_qualname', code.co_name)}")
