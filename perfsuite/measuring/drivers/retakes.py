"""Timings that a virtual machine's host spoiled are taken again.

One launch in a spell of that can be 20% off, which would keep its case's interval wide for good.
"""

from collections.abc import Callable, Sequence

import psutil

from perfsuite.verdict.pairs import Round

_SPOILING_SHARE = 0.1  # of the time that the cores were wanted
_LEAST_STOLEN = 0.025  # seconds; the kernel counts them in hundredths


def stolen_and_used() -> tuple[float, float]:
    """Return the stolen and the used seconds of all cores. Only Linux tells the first."""
    times = psutil.cpu_times()
    return getattr(times, "steal", 0), times.user + times.nice + times.system


class Retakes:
    """Drops one launch's spoiled timings. It never looks at a side's speed, so favours neither."""

    def __init__(
        self, seconds: float, read: Callable[[], tuple[float, float]] = stolen_and_used
    ) -> None:
        """Allow `seconds` of timings to be dropped. After that, take the machine as it is."""
        self._allowed, self._read = seconds, read
        self._last = read()
        self.seconds = 0.0
        self.count = 0

    def drops(self, rounds: Sequence[Round], seconds: float) -> bool:
        """Say whether to drop `rounds`, which must be all those since the last call."""
        before, self._last = self._last, self._read()
        stolen, used = (now - then for now, then in zip(self._last, before, strict=True))
        is_spoiled = stolen > max(_LEAST_STOLEN, _SPOILING_SHARE * (stolen + used))
        has_cpu_times = all(turn.cpu for each in rounds for turn in each)  # which leave it out
        if has_cpu_times or not is_spoiled or self.seconds >= self._allowed:
            return False
        self.seconds += seconds
        self.count += len(rounds)
        return True
