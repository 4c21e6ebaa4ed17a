"""Splits a case's start and its memory among the user's lines."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from perfsuite.base.libraries import import_library
from perfsuite.errors import CaseError
from perfsuite.tracing.keepers import lines_that_keep
from perfsuite.tracing.line_timer import LineTimer
from perfsuite.tracing.source import Source, Spot, function_at

Call = Callable[[], object]
# Loads a case from nothing, and passes on a function that makes one whole call.
Launch = Callable[[Callable[[Call], None]], None]
Rows = list[dict[str, Any]]

_NATIVE = Spot(None, 0, "a thread that runs no Python")


def of_start(root: Path, launch: Launch) -> Rows:
    """Give the seconds from before the engine's imports to the end of the first call."""
    source = Source(root)
    timer = LineTimer(source.owner_of)
    timer.run(lambda: launch(lambda call: _times(call, 1)))
    return source.rows({spot: [seconds] for spot, (seconds, _) in timer.by_spot().items()})


def of_memory(root: Path, launch: Launch, scratch: Path, calls: int) -> dict[str, Rows]:
    """Give the bytes at the `peak`, at the peak `of_calls`, and `kept` by each call.

    The rows of `keepers` are the lines at which a call adds to a container that keeps growing.
    """
    memray, source = import_library("memray", error=CaseError), Source(root)
    files = {phase: scratch / f"{phase}.bin" for phase in ("load", "warm", "later")}
    keepers: list[Spot] = []

    def tracked(phase: str) -> Any:
        # Small objects come out of large arenas, so a leak of them shows only if each is seen.
        how = {"file_format": memray.FileFormat.AGGREGATED_ALLOCATIONS}
        return memray.Tracker(files[phase], trace_python_allocators=phase == "later", **how)

    def make_calls(call: Call) -> None:
        call()
        loading.close()
        with tracked("warm"):
            _times(call, max(2, calls // 2))
        with tracked("later"):
            _times(call, calls)
            gc.collect()
        keepers.extend(lines_that_keep(call, source))

    def read(phase: str, *, at_the_end: bool) -> dict[Spot, float]:
        reader = memray.FileReader(files[phase])
        ask = (
            reader.get_leaked_allocation_records
            if at_the_end
            else reader.get_high_watermark_allocation_records
        )
        return _by_spot(ask(), source)

    with ExitStack() as loading:
        loading.enter_context(tracked("load"))
        launch(make_calls)
    of_calls = read("load", at_the_end=True)
    for spot, size in read("warm", at_the_end=False).items():
        of_calls[spot] += size
    sizes = {
        "peak": max(read("load", at_the_end=False), of_calls, key=lambda each: sum(each.values())),
        "of_calls": of_calls,
        "kept": {spot: size / calls for spot, size in read("later", at_the_end=True).items()},
    }
    rows = {name: source.rows({k: [v] for k, v in each.items()}) for name, each in sizes.items()}
    places = [(each.file, each.line) for each in keepers if each.file]
    return rows | {"keepers": [source.place(*e) | {"name": function_at(*e)[0]} for e in places]}


def _times(call: Call, count: int) -> None:
    for _ in range(count):
        call()


def _by_spot(records: Iterable[Any], source: Source) -> dict[Spot, float]:
    sizes: dict[Spot, float] = defaultdict(float)
    for record in records:
        stack = [(file, line) for _, file, line in reversed(record.stack_trace())]
        sizes[source.spot_of(stack) if stack else _NATIVE] += record.size
    return sizes
