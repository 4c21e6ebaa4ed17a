"""Lasting changes in a series of one figure for each run.

Binary segmentation over a fixed ladder of overlapping intervals, so that it also sees a change that
was later undone. It costs n log n, where PELT is quadratic on the flat series that are the rule.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

SHORTEST_LEVEL = 3  # runs; anything shorter is an outlier

_FALSE_ALARM_RATE = 0.01  # for all the series together
_MAD_TO_DEVIATION = 1.4826
_OUTLIER_DEVIATIONS = 3
_NOISELESS = 1e-9


@dataclass(frozen=True)
class ChangePoint:
    index: int  # of the first run after it
    ratio: float
    since: int  # the last run before it, or the last before a creep began

    @property
    def is_creep(self) -> bool:
        return self.since < self.index - 1


def find_changes(
    values: Sequence[float], *, threshold: float, series: int = 1
) -> list[ChangePoint]:
    """`series` is how many are being searched, over which the false-alarm rate is shared."""
    import numpy as np

    if len(values) < 2 * SHORTEST_LEVEL:
        return []
    logs, noise = _without_outliers(np.log(np.asarray(values, float)))
    tail = _FALSE_ALARM_RATE / series / len(logs)
    cuts = _candidates(logs, noise * math.sqrt(2 * math.log(len(logs))))
    return _past_threshold(logs, _significant(logs, cuts, tail), math.log1p(threshold))


def _without_outliers(logs: Any) -> tuple[Any, float]:
    import numpy as np
    from scipy.ndimage import median_filter

    noise = _MAD_TO_DEVIATION * float(np.median(np.abs(np.diff(logs)))) / math.sqrt(2) + _NOISELESS
    typical = median_filter(logs, 2 * SHORTEST_LEVEL - 1, mode="mirror")
    return np.where(np.abs(logs - typical) > _OUTLIER_DEVIATIONS * noise, typical, logs), noise


def _candidates(logs: Any, bar: float) -> list[int]:
    """The best split of each interval, strongest first, unless a stronger one lies inside it."""
    import numpy as np

    sums, found = np.concatenate([[0], np.cumsum(logs - logs[0])]), []
    length = len(logs)
    while length >= 2 * SHORTEST_LEVEL:
        starts = np.unique([*range(0, len(logs) - length, length // 2), len(logs) - length])
        left = np.arange(SHORTEST_LEVEL, length - SHORTEST_LEVEL + 1)
        before = sums[starts[:, None] + left] - sums[starts, None]
        total = (sums[starts + length] - sums[starts])[:, None]
        scores = np.abs(before - total * left / length) / np.sqrt(left * (length - left) / length)
        best, at = scores.max(axis=1), scores.argmax(axis=1)
        found += [(length, -best[n], starts[n], left[at[n]]) for n in np.flatnonzero(best > bar)]
        length //= 2
    taken = np.zeros(len(logs) + 1, bool)
    for length, _, start, offset in sorted(found, key=lambda each: each[1]):
        if not taken[start + 1 : start + length].any():
            taken[start + offset] = True
    return [int(cut) for cut in np.flatnonzero(taken)]


def _significant(logs: Any, cuts: list[int], tail: float) -> list[int]:
    """Drops the weakest cut until each one parts levels that noise cannot explain."""
    import numpy as np
    from scipy.special import stdtrit

    while cuts:
        edges = np.array([0, *cuts, len(logs)])
        sizes = np.diff(edges)
        means = np.add.reduceat(logs, edges[:-1]) / sizes
        rest = logs - np.repeat(means, sizes)
        freedom, squares = len(logs) - len(sizes), float(rest @ rest) + _NOISELESS**2
        # A machine's mood lasts for some runs, which makes them count for fewer.
        memory = min(0.9, max(0.0, float(rest[1:] @ rest[:-1]) / squares))
        variance = squares / freedom * (1 + memory) / (1 - memory)
        scores = np.abs(np.diff(means)) / np.sqrt(variance * (1 / sizes[1:] + 1 / sizes[:-1]))
        if scores.min() > -stdtrit(freedom, tail / 2):
            break
        del cuts[int(scores.argmin())]
    return [_best_split(logs, *around) for around in _neighbours(cuts, len(logs))]


def _neighbours(cuts: list[int], length: int) -> list[tuple[int, int, int]]:
    edges = [0, *cuts, length]
    return list(zip(edges, edges[1:], edges[2:], strict=False))


def _best_split(logs: Any, start: int, cut: int, end: int) -> int:
    """Moves a cut to where its two levels fit best, but less than half-way to a neighbour."""
    import numpy as np

    before, after = np.median(logs[start:cut]), np.median(logs[cut:end])
    low = max(start + SHORTEST_LEVEL, (start + cut) // 2 + 1)
    high = min(end - SHORTEST_LEVEL, (cut + end) // 2)
    if not low <= cut <= high:
        return cut
    cost = np.cumsum((logs[low:high] - before) ** 2 - (logs[low:high] - after) ** 2)
    return low + int(np.argmin([0, *cost]))


def _past_threshold(logs: Any, cuts: list[int], limit: float) -> list[ChangePoint]:
    """Steps that are large enough alone, and small ones that add up."""
    import numpy as np

    edges = [0, *cuts, len(logs)]
    levels = [float(np.median(logs[start:end])) for start, end in itertools.pairwise(edges)]
    changes, anchor = [], 0
    for number, cut in enumerate(cuts, 1):
        for origin in (number - 1, anchor):
            if abs(shift := levels[number] - levels[origin]) > limit:
                changes.append(ChangePoint(cut, math.exp(shift), edges[origin + 1] - 1))
                anchor = number
                break
    return changes
