"""Whether latency keeps moving while it is sampled."""

from collections.abc import Sequence
from statistics import median

# A shared machine wanders by about this much on its own, though seldom the same way every time.
_DRIFT = 0.10
_FEWEST_SAMPLES = 6


def drift(launches: Sequence[Sequence[float]]) -> float | None:
    """The typical change from a launch's first third to its last, if every launch shows it."""
    changes = []
    for samples in launches:
        if len(samples) < _FEWEST_SAMPLES:
            return None
        third = len(samples) // 3
        changes.append(median(samples[-third:]) / median(samples[:third]) - 1)
    if changes and (min(changes) > _DRIFT or max(changes) < -_DRIFT):
        return median(changes)
    return None
