"""The user's functions. Each one's time includes its library calls, as it is what one can edit."""

from __future__ import annotations

import json
import os
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any

from perfsuite.sdk.components import Call
from perfsuite.sdk.profiler import Node, Profiler
from perfsuite.tracing.line_timer import LineTimer
from perfsuite.tracing.sampler import can_sample, sample
from perfsuite.tracing.source import USER, Source, Spot, Stack, function_at

_MOST_SECONDS_AN_EVENT = 1e-5
_LEAST_KEPT = 0.05  # of a spot's time, once the tracing's own is taken off
_STACKS_VARIABLE = "PERFSUITE_STACKS"  # that children/sitecustomize.py looks for
_SHORTEST_WINDOW, _PAUSE = 0.05, 0.02  # seconds
_DROWNED = 2  # times as long as a plain call, from which on a traced one hides small changes

Names = tuple[str, ...]


class _ByLine(Profiler):
    def __init__(self, root: Path) -> None:
        super().__init__()
        self._source = Source(root)

    def _rows(self, seconds: Mapping[Spot, Sequence[float]], folder: Path) -> list[dict[str, Any]]:
        rows = self._source.rows(seconds)
        for row in rows:
            self.add(Node("", row["name"], row["op"]), row["seconds"][-1])
        self.save_traces(folder)
        return rows


class PythonProfiler(_ByLine):
    """Traces the calls that the worker makes in its own process."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._calls_traced: list[dict[Spot, tuple[float, int]]] = []
        self._paths: dict[Names, float] = defaultdict(float)
        self._plain_seconds: list[float] = []
        self._chance = random.Random(0)
        self._samples: list[dict[Stack, float]] = []

    def profile(self, call: Call) -> None:
        # In a fixed order, a call that is slow every so often might never be the traced one.
        timer = LineTimer(self._source.owner_of)
        for is_traced in self._chance.sample([False, True], 2):
            start = time.perf_counter()
            if is_traced:
                timer.run(call)
            else:
                call()
                self._plain_seconds.append(time.perf_counter() - start)
        self._calls_traced.append(timer.by_spot())
        for path, seconds in timer.by_path() if len(self._calls_traced) > 1 else ():
            self._paths[_names(path)] += seconds
        # The second call decides, as the first one is cold.
        traced = sum(seconds for seconds, _ in self._calls_traced[-1].values())
        is_drowned = len(self._samples) == 1 and traced > _DROWNED * self._plain_seconds[-1]
        wants_samples = (is_drowned or any(self._samples)) and can_sample()
        self._samples.append(sample(call, _SHORTEST_WINDOW) if wants_samples else {})

    def finish(self, folder: Path) -> list[dict[str, Any]]:
        """Tracing slows plain Python more than native code, so its cost goes by the events."""
        calls = self._calls_traced
        events = max(1, median(sum(n for _, n in each.values()) for each in calls))
        traced = median(sum(seconds for seconds, _ in each.values()) for each in calls)
        overhead = min(
            max(traced - median(self._plain_seconds), 0), _MOST_SECONDS_AN_EVENT * events
        )

        def own(seconds: float, count: int) -> float:
            return max(seconds - overhead / events * count, _LEAST_KEPT * seconds)

        spots = dict.fromkeys(spot for each in calls for spot in each)
        rows = self._rows({s: [own(*each.get(s, (0, 0))) for each in calls] for s in spots}, folder)
        rows = [row | {"code": row["code"] | {"overhead": overhead}} for row in rows]
        return rows + [row | {"is_a_share": True} for row in self._source.rows(self._shares())]

    def _shares(self) -> dict[Spot, list[float]]:
        """Give each spot's share of the sampled calls, which a process's own speed leaves alone."""
        shares: dict[Spot, list[float]] = defaultdict(lambda: [0.0] * len(self._samples))
        for number, stacks in enumerate(self._samples):
            whole = sum(stacks.values())
            for stack, seconds in stacks.items():
                shares[self._source.spot_of(stack)][number] += seconds / whole
        return shares

    def paths(self, rows: Sequence[Mapping[str, Any]]) -> list[tuple[Sequence[str], float]]:
        calls = max(1, len(self._calls_traced) - 1)
        return [(names, seconds / calls) for names, seconds in self._paths.items() if names]


def sample_children(scratch: Path) -> None:
    """Have each Python that starts from now on write its stacks down, for a `ChildProfiler`."""
    os.environ[_STACKS_VARIABLE] = str(scratch / "stacks")


class ChildProfiler(_ByLine):
    """Samples the Pythons that do a call's work: a server's, or a command's."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._windows: list[tuple[float, float, int]] = []  # each one's start, end and calls
        self._paths: dict[Names, float] = defaultdict(float)

    def profile(self, call: Call) -> None:
        start, calls = time.monotonic(), 0
        while time.monotonic() < start + _SHORTEST_WINDOW:
            call()
            calls += 1
        self._windows.append((start, time.monotonic(), calls))
        time.sleep(_PAUSE)

    def finish(self, folder: Path) -> list[dict[str, Any]]:
        """What a server does in the pauses, it does all the time, so that is only waiting."""
        samples = list(_samples())
        pauses = [(end + _PAUSE / 2, end + _PAUSE) for _, end, _ in self._windows]
        idle = {stack for at, _, stack in samples if any(a < at < b for a, b in pauses)}
        seconds: dict[Spot, list[float]] = defaultdict(lambda: [0.0] * len(self._windows))
        for at, elapsed, stack in (each for each in samples if each[2] not in idle):
            for number, (start, end, calls) in enumerate(self._windows):
                if start < at <= end:
                    share, spot = min(elapsed, at - start) / calls, self._source.spot_of(stack)
                    seconds[spot][number] += share
                    callers = [Spot(*e, None) for e in stack if self._source.owner_of(e[0]) == USER]
                    self._paths[_names([*callers[:-1], spot])] += share / len(self._windows)
        return self._rows(seconds, folder)

    def paths(self, rows: Sequence[Mapping[str, Any]]) -> list[tuple[Sequence[str], float]]:
        return [(names, seconds) for names, seconds in self._paths.items() if names]


def _samples() -> Iterator[tuple[float, float, Stack]]:
    """Yield each thread's stack at each moment, with the seconds since the moment before."""
    prefix = Path(os.environ.get(_STACKS_VARIABLE, os.devnull))
    for file in prefix.parent.glob(f"{prefix.name}-*"):
        stacks: list[Stack] = []
        for line in file.read_bytes().split(b"\n")[:-1]:  # The last may be half written.
            at, elapsed, new, numbers = json.loads(line)
            stacks += [tuple(map(tuple, each)) for each in new]
            yield from ((at, elapsed, stacks[number]) for number in numbers)


def _names(path: Sequence[Spot]) -> Names:
    """Name the user's functions, and the library call in which the path ends."""
    functions = [function_at(each.file, each.line)[0] for each in path if each.file]
    names = [name for name, _ in groupby(functions)]
    return (*names, *filter(None, [path[-1].library_call]))
