"""The memory that this process keeps for each call."""

from __future__ import annotations

import ctypes
import resource
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from perfsuite.worker.probes.memory import maxrss, status_bytes

METRICS: Sequence[Mapping[str, Any]] = ({"name": "memory_growth", "unit": "B", "better": "lower"},)

_SPACING = 1.5  # each reading comes after this many times the calls of the last

# Of each counter: garbage waits to be collected, and pages are touched long after they are taken.
_NOISE = (16 * 2**10, 256 * 2**10)


class Kept(NamedTuple):
    allocated: int  # by malloc, exactly
    other: int  # resident, which sees every other allocator


class Growth:
    def __init__(self, read: Callable[[], Kept] | None = None) -> None:
        self._read = read or _bytes_kept
        self._calls = 0
        self._readings: list[tuple[int, Kept]] = []  # each after so many calls

    def add_calls(self, calls: int) -> None:
        self._calls += calls
        if not self._readings or self._calls >= _SPACING * self._readings[-1][0]:
            self._readings.append((self._calls, self._read()))

    @property
    def per_call(self) -> float | None:
        """The lower of the last two stretches: a heap that grows in one step is no leak."""
        if (last := len(self._readings) - 1) < 2:
            return None
        counters = range(len(_NOISE))
        return max(0.0, *(min(self._slope(last - 1, c), self._slope(last, c)) for c in counters))

    @property
    def in_all(self) -> int:
        """Bytes since the first call."""
        return sum(self._readings[-1][1]) - sum(self._readings[0][1])

    def _slope(self, index: int, counter: int) -> float:
        calls, sizes = self._readings[index]
        # Memory that is taken again after a collection has not grown.
        before = max(each[counter] for _, each in self._readings[max(0, index - 2) : index])
        rise = sizes[counter] - before
        return rise / (calls - self._readings[index - 1][0]) if rise > _NOISE[counter] else 0


def _bytes_kept() -> Kept:
    resident = status_bytes("self", b"RssAnon", b"RssShmem", b"VmSwap")
    resident = resident or maxrss(resource.RUSAGE_SELF)
    counts = mallinfo() if (mallinfo := _mallinfo()) else _MallocCounts()
    # malloc's heap creeps as it fragments, for hundreds of calls, while what is in use stays.
    return Kept(counts.uordblks + counts.hblkhd, resident - counts.arena - counts.hblkhd)


class _MallocCounts(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


@cache
def _mallinfo() -> Callable[[], _MallocCounts] | None:
    """Of glibc 2.33 and newer."""
    function: Any = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if function:
        function.restype = _MallocCounts
    return function  # type: ignore[no-any-return]
