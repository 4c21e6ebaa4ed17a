"""How long a process's threads waited for cores that other processes held. Linux only."""

from __future__ import annotations

import contextlib
from pathlib import Path

# By thread: the seconds that it has run, and that it has been ready and has waited for a core.
Reading = dict[str, tuple[float, float]]

_BUSY = 0.05  # of a timing; a thread that only wakes to sleep again holds nothing up
_TICK = 0.004  # of the kernel's scheduler, in seconds


def seconds_queued() -> float:
    """Return how long this thread has waited for a core, or 0 where the kernel does not tell."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9
    except OSError:
        return 0


def read_threads() -> Reading:
    """Read each thread's times, or nothing where the kernel does not tell."""
    reading: Reading = {}
    with contextlib.suppress(OSError):
        for thread in Path("/proc/self/task").iterdir():
            with contextlib.suppress(OSError):  # it has just ended
                ran, waited, _ = (thread / "schedstat").read_bytes().split()
                reading[thread.name] = int(ran) / 1e9, int(waited) / 1e9
    return reading


def kept_waiting(before: Reading, after: Reading, *, wall: float, used: float, cores: int) -> float:
    """Sum the threads' waits in a timing of `wall` seconds, which took `used` seconds of CPU.

    It is 0 if the threads may have waited for each other, as that is a cost of the code's own.
    """
    spent = [
        (ran - before[thread][0], waited - before[thread][1])
        for thread, (ran, waited) in after.items()
        if thread in before
    ]
    busy = [(ran, waited) for ran, waited in spent if ran > _BUSY * wall]
    # Threads that came and went, or many that each did a little. A running thread's figure lags.
    others = used - sum(ran for ran, _ in busy)
    if len(busy) > cores or others > _BUSY * wall + _TICK * len(busy):
        return 0
    return sum(waited for _, waited in busy)
