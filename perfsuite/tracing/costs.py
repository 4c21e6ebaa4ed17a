"""Splits a case's start and its memory among the user's lines."""

from __future__ import annotations

import ctypes
import gc
import mmap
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

_STATM = Path("/proc/self/statm")
_NATIVE = Spot(None, 0, "a thread that runs no Python")


def of_start(root: Path, launch: Launch) -> Rows:
    """Give the seconds from before the engine's imports to the end of the first call."""
    source = Source(root)
    timer = LineTimer(source.owner_of)
    timer.run(lambda: launch(lambda call: _times(call, 1)))
    return source.rows({spot: [seconds] for spot, (seconds, _) in timer.by_spot().items()})


def of_peaks(root: Path, launch: Launch, scratch: Path, calls: int) -> dict[str, Rows]:
    """Give the bytes at the `peak` of the whole launch, and at the peak `of_calls`."""
    source, of_load, of_later = Source(root), scratch / "load.bin", scratch / "calls.bin"

    def make_calls(call: Call) -> None:
        call()
        loading.close()
        with _tracked(of_later):
            _times(call, max(2, calls // 2))

    with ExitStack() as loading:
        loading.enter_context(_tracked(of_load))
        launch(make_calls)
    load, later = map(_memray().FileReader, (of_load, of_later))
    held = (*load.get_leaked_allocation_records(), *later.get_high_watermark_allocation_records())
    of_calls = _by_spot(held, source)
    in_load = _by_spot(load.get_high_watermark_allocation_records(), source)
    sizes = {"peak": max(in_load, of_calls, key=lambda e: sum(e.values())), "of_calls": of_calls}
    return {name: source.rows({k: [v] for k, v in each.items()}) for name, each in sizes.items()}


def of_leaks(root: Path, launch: Launch, scratch: Path, calls: int) -> dict[str, Rows]:
    """Give the bytes `kept` by each call, and as `keepers` the lines that add to a container.

    memray misses a library's own allocator, so `resident` has the pages that each line adds.
    """
    source, file, keepers = Source(root), scratch / "calls.bin", list[Spot]()
    pages = LineTimer(source.owner_of, _resident_bytes)

    def make_calls(call: Call) -> None:
        _times(call, max(2, calls // 2))
        # Small objects come out of large arenas, so a leak of them shows only if each is seen.
        with _tracked(file, trace_python_allocators=True):
            _times(call, calls)
            gc.collect()
        if _STATM.exists():
            # A leak would otherwise first fill the pages that the load has left free.
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
            _times(call, 2)
            pages.run(lambda: _times(call, calls))
        keepers.extend(lines_that_keep(call, source))

    launch(make_calls)
    kept = _by_spot(_memray().FileReader(file).get_leaked_allocation_records(), source)
    places = [(each.file, each.line) for each in keepers if each.file]
    return {
        "kept": source.rows({spot: [size / calls] for spot, size in kept.items()}),
        "resident": source.rows({k: [size / calls] for k, (size, _) in pages.by_spot().items()}),
        "keepers": [source.place(*each) | {"name": function_at(*each)[0]} for each in places],
    }


def _resident_bytes() -> int:
    return int(_STATM.read_bytes().split()[1]) * mmap.PAGESIZE


def _memray() -> Any:
    return import_library("memray", error=CaseError)


def _tracked(file: Path, **how: bool) -> Any:
    memray = _memray()
    return memray.Tracker(file, file_format=memray.FileFormat.AGGREGATED_ALLOCATIONS, **how)


def _times(call: Call, count: int) -> None:
    for _ in range(count):
        call()


def _by_spot(records: Iterable[Any], source: Source) -> dict[Spot, float]:
    sizes: dict[Spot, float] = defaultdict(float)
    for record in records:
        stack = [(file, line) for _, file, line in reversed(record.stack_trace())]
        sizes[source.spot_of(stack) if stack else _NATIVE] += record.size
    return sizes
