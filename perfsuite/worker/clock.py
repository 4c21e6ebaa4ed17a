"""The timed loop."""

from __future__ import annotations

from collections.abc import Callable
from itertools import repeat
from time import perf_counter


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
