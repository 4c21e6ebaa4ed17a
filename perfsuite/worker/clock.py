"""The timed loop."""

from __future__ import annotations

import os
import resource
import sys
from collections.abc import Callable
from functools import cache
from itertools import repeat
from time import perf_counter, process_time, thread_time

from perfsuite.worker import run_queue
from perfsuite.worker.messages import Timing
from perfsuite.worker.run_queue import seconds_queued

# Takes a list that holds the last call's result, the number of calls, and the seconds of each.
Look = Callable[[list[object], int, float], None]

# Housekeeping threads may use this share of a timing without counting as part of the work.
_OTHER_THREADS = 0.01
_COARSE = 1e-3  # seconds


def cpu_seconds() -> float:
    """Read the CPU time of all this process's threads, and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return process_time() + children.ru_utime + children.ru_stime


@cache
def _has_a_fine_cpu_clock() -> bool:
    """gVisor's moves in ticks of 10 ms. It would seem the steadier clock, and hide a slowdown."""

    def step() -> float:
        start = thread_time()
        while (now := thread_time()) == start:
            pass
        return now - start

    return any(step() < _COARSE for _ in range(3))  # An interrupt may be counted in one.


def time_turn(
    call: Callable[[], object],
    synchronize: Callable[[], None] | None,
    *,
    calls: int,
    look: Look | None = None,
    shares_core: bool = False,
    has_pool: bool = False,
    clock: Callable[[], float] = perf_counter,
) -> Timing:
    """Take one timing, with the CPU time per call where that is the whole of the work.

    With `has_pool`, it also reads the time per call that its threads waited for other processes.
    """
    threads = run_queue.read_threads() if has_pool and synchronize is None else {}
    faults, queued = _page_faults(), seconds_queued() if shares_core else 0
    blocks, used, process, thread = _times_blocked(), cpu_seconds(), process_time(), thread_time()
    wall, held = _time_keeping_last(call, synchronize, calls, clock)
    thread, process = thread_time() - thread, process_time() - process
    used = cpu_seconds() - used
    waited = _kept_waiting(threads, wall, process) if threads else 0
    alone = process - thread < _OTHER_THREADS * wall and _has_a_fine_cpu_clock()
    whole = alone and synchronize is None and blocks is not None and blocks == _times_blocked()
    if shares_core:
        wall = thread if whole else max(thread, wall - (seconds_queued() - queued))
    faults = _page_faults() - faults
    release = _look_and_release(held, look, calls, wall, thread_time if shares_core else clock)
    cpu = (thread + release) / calls if whole else None
    wall, used = (wall + release) / calls, (used + release) / calls
    return Timing(wall, cpu, used, waited / calls, is_single_threaded=alone, faults=faults / calls)


def _kept_waiting(before: run_queue.Reading, wall: float, used: float) -> float:
    after, cores = run_queue.read_threads(), len(os.sched_getaffinity(0))
    return run_queue.kept_waiting(before, after, wall=wall, used=used, cores=cores)


def _time_keeping_last(
    call: Callable[[], object],
    synchronize: Callable[[], None] | None,
    calls: int,
    clock: Callable[[], float],
) -> tuple[float, list[object]]:
    """Time calls, and keep only the last result, as another would add to the next's memory."""
    loop = repeat(None, calls - 1)
    if synchronize is None:
        start = clock()
        for _ in loop:
            call()
        held = [call()]
    else:
        synchronize()
        start = clock()
        for _ in loop:
            call()
            synchronize()
        held = [call()]
        synchronize()
    return clock() - start, held


def _look_and_release(
    held: list[object], look: Look | None, calls: int, seconds: float, clock: Callable[[], float]
) -> float:
    """Look at the result, and return the time to free it, which is part of what a call costs."""
    if look:
        look(held, calls, seconds / calls)
    start = clock()
    held.clear()
    return clock() - start


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _times_blocked() -> int | None:
    if sys.platform != "linux":
        return None
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
