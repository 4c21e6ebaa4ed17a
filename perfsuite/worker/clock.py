"""The timed loop."""

from __future__ import annotations

import resource
import sys
from collections.abc import Callable
from itertools import repeat
from time import perf_counter, process_time, thread_time

# Housekeeping threads may use this share of a sample without counting as part of the work.
_OTHER_THREADS = 0.01


def time_calls(
    call: Callable[[], object],
    synchronize: Callable[[], None] | None,
    *,
    calls: int,
    clock: Callable[[], float] = perf_counter,
) -> float:
    """Seconds per call, over `calls` calls in a row."""
    loop = repeat(None, calls)
    if synchronize is None:
        start = clock()
        for _ in loop:
            call()
    else:
        synchronize()
        start = clock()
        for _ in loop:
            call()
            synchronize()
    return (clock() - start) / calls


def time_turn(
    call: Callable[[], object], synchronize: Callable[[], None] | None, *, calls: int
) -> dict[str, float | bool | None]:
    """One sample, with the CPU time per call where that is the whole of the work."""
    blocks, process, thread = _times_blocked(), process_time(), thread_time()
    wall = time_calls(call, synchronize, calls=calls)
    thread, process = thread_time() - thread, process_time() - process
    alone = process - thread < _OTHER_THREADS * wall * calls
    whole = alone and synchronize is None and blocks is not None and blocks == _times_blocked()
    return {"wall": wall, "cpu": thread / calls if whole else None, "alone": alone}


def _times_blocked() -> int | None:
    if sys.platform != "linux":
        return None
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
