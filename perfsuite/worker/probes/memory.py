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
OF_CALLS = Metric(
    "call_memory",
    "B",
    better="lower",
    needs_long_launch=True,
    may_be_unknown=True,  # Only Linux can start a peak again.
    follows=PEAK.name,
)
METRICS = (PEAK, OF_CALLS, AFTER_LOAD, AFTER_FIRST_CALL, AFTER_SECOND_CALL)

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


def restart_high_water_mark(pid: int | str) -> bool:
    """Have the kernel forget a process's peak so far, and say whether it has."""
    try:
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    except OSError:
        return False
    return True


class Peaks:
    """This process's peak memory, which it remembers across resets of the kernel's counters."""

    def __init__(self) -> None:
        self._earlier = {"own": 0, "ended_child": 0}
        self._children_before_calls: int | None = None  # their page faults, which only rise

    def read(self) -> dict[str, int]:
        """Give the peak of this process, and of the largest child that has ended.

        After `start_calls`, it also gives the same two for the calls alone.
        """
        # On Linux, ru_maxrss starts at the launcher's footprint, so VmHWM comes first.
        latest = high_water_mark("self") or maxrss(resource.RUSAGE_SELF)
        own = max(self._earlier["own"], latest)
        # For the same reason, a child's figure says nothing unless it is above ours.
        child = maxrss(resource.RUSAGE_CHILDREN)
        child = child if child > _INHERITED_MARGIN * own else 0
        peaks = {"own": own, "ended_child": max(self._earlier["ended_child"], child)}
        if self._children_before_calls is not None:
            peaks["own_in_calls"] = max(self._earlier.get("own_in_calls", 0), latest)
            # The children's peak cannot be reset, so it counts if the calls have children at all.
            has_children = _faults_of_children() > self._children_before_calls
            peaks["ended_child_in_calls"] = child if has_children else 0
        return peaks

    def keep(self) -> None:
        """Remember the peaks before the kernel's counters start again, as they do in a fork."""
        self._earlier = self.read()

    def start_calls(self) -> None:
        self.keep()
        if restart_high_water_mark("self"):
            self._children_before_calls = _faults_of_children()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out of the peak what perfsuite itself does, such as copying outputs."""
        self.keep()
        yield
        restart_high_water_mark("self")


def _faults_of_children() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def maxrss(who: int) -> int:
    return resource.getrusage(who).ru_maxrss * _MAXRSS_UNIT
