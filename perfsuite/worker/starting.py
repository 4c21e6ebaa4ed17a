"""Times a worker's way from a new process to a loaded case."""

from __future__ import annotations

import resource
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from perfsuite.worker.bytecode import Bytecode
from perfsuite.worker.run_queue import seconds_queued

# Less than these hardly shows beside the smallest change in `startup` that counts.
_COLD_SECONDS = 0.1  # of compiling
_COLD_BLOCKS = 2**25 // 512  # that came from a disk


class Start:
    """Adds up the seconds that a start has taken. A fork goes on from its server's.

    Waits for a core are left out, as the other side and other runs may load at the same time.
    """

    def __init__(self, spawned: float, bytecode: Bytecode) -> None:
        """`spawned` is when the parent started this process, by the clock that both share."""
        self.seconds = max(0, monotonic() - spawned - seconds_queued())
        self._bytecode = bytecode

    @contextmanager
    def timed(self) -> Iterator[None]:
        start = monotonic() - seconds_queued()
        yield
        self.seconds += monotonic() - seconds_queued() - start

    @property
    def was_cold(self) -> bool:
        """Say whether it has compiled code or read from a disk, which a second start need not."""
        blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        return self._bytecode.seconds_compiled > _COLD_SECONDS or blocks > _COLD_BLOCKS
