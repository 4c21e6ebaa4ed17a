"""Lasting changes in a series of one figure for each run.

Binary segmentation over a fixed ladder of overlapping intervals, so that it also sees a change that
was later undone. It costs n log n, where PELT is quadratic on the flat series that are the rule.
"""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

SHORTEST_LEVEL = 3  # runs, at either end of a series; anything shorter is an outlier

_FALSE_ALARM_RATE = 0.01  # for all the series together
_MAD_TO_DEVIATION = 1.4826
_SHORTEST_PASSING_LEVEL = 5  # elsewhere
_NEARBY = 6
_ALIKE_DEVIATIONS = 4
_WILDEST = 12  # deviations
_SHORTEST_SLOPE = 10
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
    """Find the lasting changes. The false-alarm rate is shared among `series` such searches."""
    import numpy as np

    if len(values) < 2 * SHORTEST_LEVEL:
        return []
    raw = np.log(np.asarray(values, float))
    logs, noise = _without_outliers(raw)
    # Where outliers are common, so are clusters of milder ones. They raise the bar, within limits.
    wildness = float(np.mean(np.minimum(np.abs(raw - logs), _WILDEST * noise) ** 2))
    tail = _FALSE_ALARM_RATE / series / len(logs)
    cuts = _candidates(logs, noise * math.sqrt(2 * math.log(len(logs))))
    return _past_threshold(logs, _significant(logs, cuts, tail, wildness), math.log1p(threshold))


def _without_outliers(logs: Any) -> tuple[Any, float]:
    """Give a run with too few like it nearby its neighbours' median. Also return the noise."""
    import numpy as np

    noise = _MAD_TO_DEVIATION * float(np.median(np.abs(np.diff(logs)))) / math.sqrt(2) + _NOISELESS
    padded = np.pad(logs, _NEARBY, constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * _NEARBY + 1)
    alike = (np.abs(windows - logs[:, None]) < _ALIKE_DEVIATIONS * noise).sum(axis=1)
    to_an_end = np.minimum(np.arange(len(logs)), np.arange(len(logs))[::-1]) + 1
    lonely = alike < np.clip(to_an_end, SHORTEST_LEVEL, _SHORTEST_PASSING_LEVEL)
    cleaned = logs.copy()
    for index in np.flatnonzero(lonely):
        cleaned[index] = statistics.median(logs[max(0, index - _NEARBY) : index + _NEARBY + 1])
    return cleaned, noise


def _candidates(logs: Any, bar: float) -> list[int]:
    """Take each interval's best split, strongest first, unless a stronger one lies inside it."""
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


def _significant(logs: Any, cuts: list[int], tail: float, wildness: float) -> list[int]:
    """Drop the weakest cut until each one parts levels that noise cannot explain."""
    import numpy as np
    from scipy.special import stdtrit

    while cuts:
        edges = np.array([0, *cuts, len(logs)])
        sizes = np.diff(edges)
        means = np.add.reduceat(logs, edges[:-1]) / sizes
        rest = logs - np.repeat(means, sizes)
        # A creep's slope within a level is not noise.
        place = np.arange(len(logs)) - np.repeat((edges[1:] + edges[:-1] - 1) / 2, sizes)
        sloped = sizes >= _SHORTEST_SLOPE
        spans = np.maximum(np.add.reduceat(place**2, edges[:-1]), 1)
        rest -= place * np.repeat(sloped * np.add.reduceat(place * rest, edges[:-1]) / spans, sizes)
        freedom = len(logs) - len(sizes) - sloped.sum()
        squares = float(rest @ rest) + _NOISELESS**2
        # A machine's mood lasts for some runs, which makes them count for fewer.
        memory = min(0.9, max(0.0, float(rest[1:] @ rest[:-1]) / squares))
        variance = squares / freedom * (1 + memory) / (1 - memory) + wildness
        scores = np.abs(np.diff(means)) / np.sqrt(variance * (1 / sizes[1:] + 1 / sizes[:-1]))
        if scores.min() > -stdtrit(freedom, tail / 2):
            break
        del cuts[int(scores.argmin())]
    return [_best_split(logs, *around) for around in _neighbours(cuts, len(logs))]


def _neighbours(cuts: list[int], length: int) -> list[tuple[int, int, int]]:
    edges = [0, *cuts, length]
    return list(zip(edges, edges[1:], edges[2:], strict=False))


def _best_split(logs: Any, start: int, cut: int, end: int) -> int:
    """Move a cut to where its two levels fit best, but less than half-way to a neighbour."""
    import numpy as np

    before, after = np.median(logs[start:cut]), np.median(logs[cut:end])
    low = max(start + SHORTEST_LEVEL, (start + cut) // 2 + 1)
    high = min(end - SHORTEST_LEVEL, (cut + end) // 2)
    if not low <= cut <= high:
        return cut
    cost = np.cumsum((logs[low:high] - before) ** 2 - (logs[low:high] - after) ** 2)
    return low + int(np.argmin([0, *cost]))


def _past_threshold(logs: Any, cuts: list[int], limit: float) -> list[ChangePoint]:
    """Keep the steps that pass the threshold alone, and the small ones that add up to it."""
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
