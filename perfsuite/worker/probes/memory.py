"""This process's peak memory, from the kernel's own counters."""

from __future__ import annotations

import contextlib
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

from perfsuite.sdk.metric import Metric

# The parent reads these, as it adds the worker's descendants.
PEAK = Metric("peak_rss", "B", better="lower", needs_long_launch=True)
AFTER_LOAD, AFTER_FIRST_CALL, AFTER_SECOND_CALL = (
    Metric(f"peak_rss_{moment}", "B", better="lower", gate="request")
    for moment in ("load", "first_call", "second_call")
)
METRICS = (PEAK, AFTER_LOAD, AFTER_FIRST_CALL, AFTER_SECOND_CALL)

_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
# The kernel's counters are approximate, and a forked child touches a few pages of its own.
_INHERITED_MARGIN = 1.1


def status_bytes(pid: int | str, *keys: bytes) -> int | None:
    """Sum those lines of a process's status. Give None without /proc, or once it has ended."""
    try:
        lines = Path(f"/proc/{pid}/status").read_bytes().splitlines()
    except OSError:
        return None
    sizes = [int(line.split()[1]) * 1024 for line in lines if line.startswith(keys)]
    return sum(sizes) if sizes else None


def high_water_mark(pid: int | str) -> int | None:
    return status_bytes(pid, b"VmHWM")


class Peaks:
    """This process's peak memory, which it remembers across resets of the kernel's counters."""

    def __init__(self) -> None:
        self._earlier = {"own": 0, "ended_child": 0}

    def read(self) -> dict[str, int]:
        """Give the peak of this process, and of the largest child that has ended."""
        # On Linux, ru_maxrss starts at the launcher's footprint, so VmHWM comes first.
        own = max(self._earlier["own"], high_water_mark("self") or maxrss(resource.RUSAGE_SELF))
        # For the same reason, a child's figure says nothing unless it is above ours.
        child = maxrss(resource.RUSAGE_CHILDREN)
        child = child if child > _INHERITED_MARGIN * own else 0
        return {"own": own, "ended_child": max(self._earlier["ended_child"], child)}

    def keep(self) -> None:
        """Remember the peaks before the kernel's counters start again, as they do in a fork."""
        self._earlier = self.read()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out of the peak what perfsuite itself does, such as copying outputs."""
        self.keep()
        yield
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


def maxrss(who: int) -> int:
    return resource.getrusage(who).ru_maxrss * _MAXRSS_UNIT
