"""Timing a call while the other side's runs on the same core, in the kernel's time slices."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

_WALL_CLOCK = re.compile(r"method (time\.(perf_counter|monotonic|time|clock_gettime)|(utc)?now)")
_MOST_READINGS = 32  # in one call; a loop that waits for the clock makes thousands


def seconds_queued() -> float:
    """Return how long this thread has been ready to run, and has waited for a core."""
    return int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9


def can_share(call: Callable[[], object]) -> bool:
    """Make one call, and refuse if it watches the clock: it would count the other side's time."""
    from cProfile import Profile

    profile = Profile()
    try:
        seconds_queued()
        profile.enable()
    except (OSError, ValueError):  # the latter if another profiler is at work
        return False
    try:
        call()
    finally:
        profile.disable()
    of_clocks = (e for e in profile.getstats() if _WALL_CLOCK.search(str(e.code)))
    return sum(each.callcount for each in of_clocks) <= _MOST_READINGS
