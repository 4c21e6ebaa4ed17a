"""The memory that this process keeps for each call."""

from __future__ import annotations

import ctypes
import resource
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from perfsuite.sdk.metric import Metric
from perfsuite.sdk.probe import Probe
from perfsuite.worker.probes.memory import maxrss, status_bytes

if TYPE_CHECKING:
    from perfsuite.sdk import Context

GROWTH = Metric(
    "memory_growth",
    "B",
    better="lower",
    floor=1024,
    floor_key="growth_floor",
    threshold=0.1,  # Allocators round.
    compared_by="difference",
    needs_long_launch=True,
    may_be_unknown=True,  # A launch of a few slow calls cannot show it.
)

_SPACING = 1.5  # each reading comes after this many times the calls of the last

# Each counter has its noise: garbage waits to be collected, and pages are touched long after they
# are taken.
_NOISE = (16 * 2**10, 256 * 2**10)
_NOISE_WITH_THE_HEAP = 2 * 2**20  # of resident memory, where malloc's share cannot be taken out
_RESIDENT = 1  # the position of that counter
_BY_RESIDENT_MEMORY = (
    "a small leak may be missed, as this allocator shows only resident memory, unlike glibc 2.33's"
)


class Kept(NamedTuple):
    allocated: int  # exactly, as malloc or a GPU's driver counts it
    other: int  # resident, which sees every other allocator


class Growth(Probe):
    """Tells a leak from a cache that fills and stops, by asking for calls while memory grows."""

    metrics = (GROWTH,)

    def __init__(self, context: Context | None, read: Callable[[], Kept] | None = None) -> None:
        self._read, self._context = read or bytes_kept, context
        self._noise = _NOISE if read or _counts_exactly() else (_NOISE[0], _NOISE_WITH_THE_HEAP)
        self._calls = 0
        self._readings: list[tuple[int, Kept]] = []  # each after so many calls
        self._was_followed = False

    @contextmanager
    def around_calls(self, count: int) -> Iterator[None]:
        yield
        self._calls += count
        if not self._readings or self._calls >= _SPACING * self._readings[-1][0]:
            self._readings.append((self._calls, self._read()))

    def wants_more_calls(self, floors: Mapping[str, float]) -> bool:
        self._was_followed = True
        return self.per_call is None or self.per_call > floors[GROWTH.name]

    def figures(self, call: Callable[[], object]) -> Mapping[str, float]:
        """Give the growth only if it was followed, as otherwise it may be a cache's."""
        growth = self.per_call if self._was_followed else None
        if self._was_followed and self._context and not _counts_exactly():
            self._context.emit("note", _BY_RESIDENT_MEMORY)
        return {} if growth is None else {GROWTH.name: growth}

    @property
    def per_call(self) -> float | None:
        """Take the lower of the last two stretches, as a heap that grows in one step is no leak."""
        if (last := len(self._readings) - 1) < 2:
            return None
        return max(
            min(self._slope(each, counter, noise) for each in (last - 1, last))
            for counter, noise in enumerate(self._noise)
        )

    @property
    def rises_within_noise(self) -> bool:
        """Say whether resident memory rose in both of the last stretches, by too little to tell."""
        if self.per_call != 0:
            return False
        last = len(self._readings) - 1
        return min(self._slope(each, _RESIDENT, 0) for each in (last - 1, last)) > GROWTH.floor

    def _slope(self, index: int, counter: int, noise: int) -> float:
        calls, sizes = self._readings[index]
        # Memory that is taken again after a collection has not grown.
        before = max(each[counter] for _, each in self._readings[max(0, index - 2) : index])
        rise = sizes[counter] - before
        return rise / (calls - self._readings[index - 1][0]) if rise > noise else 0


def resident_bytes(pid: int | str) -> int | None:
    """Read the memory of a process that no file backs, with any that is swapped out."""
    return status_bytes(pid, b"RssAnon", b"RssShmem", b"VmSwap")


def bytes_kept() -> Kept:
    resident = resident_bytes("self") or maxrss(resource.RUSAGE_SELF)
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
    """Find `mallinfo2`, which only glibc 2.33 and newer have."""
    function: Any = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if function:
        function.restype = _MallocCounts
    return function  # type: ignore[no-any-return]


@cache
def _counts_exactly() -> bool:
    """Try it out, as a preloaded jemalloc or mimalloc leaves glibc's counts standing still."""
    before = bytes_kept().allocated
    block = bytearray(2**16)
    return bytes_kept().allocated - before >= len(block)
