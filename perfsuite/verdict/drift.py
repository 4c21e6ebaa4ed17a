"""Whether latency keeps moving while it is timed."""

from collections.abc import Sequence
from statistics import median

# A shared machine wanders by this much and more, though seldom steadily and the same way each time.
_DRIFT = 0.10
_DRIFT_OF_FEW_LAUNCHES = 0.5
_ENOUGH_LAUNCHES = 3
_FEWEST_SAMPLES = 6


def drift(launches: Sequence[Sequence[float]]) -> float | None:
    """Return the typical change from a launch's first third to its last, if all launches drift."""
    changes = []
    for samples in launches:
        if len(samples) < _FEWEST_SAMPLES:
            return None
        third = len(samples) // 3
        first, middle, last = map(
            median, (samples[:third], samples[third:-third], samples[-third:])
        )
        if not min(first, last) < middle < max(first, last):
            return None
        changes.append(last / first)
    least = 1 + (_DRIFT if len(changes) >= _ENOUGH_LAUNCHES else _DRIFT_OF_FEW_LAUNCHES)
    if changes and (min(changes) > least or max(changes) < 1 / least):
        return median(changes) - 1
    return None
