"""One launch's log ratios, from calls that the two sides made in turn."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median

from perfsuite.worker.messages import Timing

_TRIMMED = 0.2  # from each end

Round = tuple[Timing, ...]  # one of each side, the base first


@dataclass(frozen=True)
class LaunchRatio:
    typical: float  # ln(head / base) of a typical call
    total: float  # ln(head / base) of all the time spent, rare slow calls included
    typical_error: float = math.inf  # standard errors, within this launch
    total_error: float = math.inf
    by_cpu: bool = False
    parts: Mapping[str, "LaunchRatio"] = field(default_factory=dict)

    @property
    def standard_error(self) -> float:
        return max(self.typical_error, self.total_error)


def launch_ratio(pairs: Sequence[Round]) -> LaunchRatio:
    """Use whichever clock is steadier. The choice ignores which side is faster, so is unbiased."""
    by_wall = _ratio([(base.wall, head.wall) for base, head in pairs])
    if periods := [
        (base.period, head.period) for base, head in pairs if base.period and head.period
    ]:
        flow = _ratio(periods)
        return replace(by_wall, total=flow.total, total_error=flow.total_error)
    if not any((base.cpu and head.cpu) or base.queued or head.queued for base, head in pairs):
        return by_wall
    by_cpu = replace(_ratio(cpu_times(pairs)), by_cpu=True)
    return min(by_wall, by_cpu, key=lambda ratio: ratio.standard_error)


def from_seconds(base: Sequence[float], head: Sequence[float]) -> LaunchRatio:
    """Give the ratio of calls that had the same inputs, and were not made in turn."""
    return _ratio(list(zip(base, head, strict=False)))


def with_parts(pairs: Sequence[Round], floors: Mapping[str, float]) -> LaunchRatio:
    """Give the ratio of the whole call, and of each part that has one of `floors`."""
    found = {name: of_part(pairs, name, floor) for name, floor in floors.items()}
    parts = {name: launch_ratio(each) for name, each in found.items() if each}
    return replace(launch_ratio(pairs), parts=parts)


def of_part(pairs: Sequence[Round], name: str, floor: float) -> list[Round]:
    """Give one part of the calls, from the rounds in which both sides have it."""

    def floored(timing: Timing) -> Timing:
        return Timing(
            max(floor, timing.wall), None if timing.cpu is None else max(floor, timing.cpu)
        )

    whole = (each for each in pairs if all(name in timing.parts for timing in each))
    return [tuple(floored(timing.parts[name]) for timing in each) for each in whole]


def cpu_times(pairs: Sequence[Round]) -> list[tuple[float, float]]:
    """Take out what other processes took: by CPU times, or else by the waits for a core."""
    without_waits = zip(*map(_without_waits, zip(*pairs, strict=True)), strict=True)
    return [
        (base.cpu, head.cpu) if base.cpu and head.cpu else walls
        for (base, head), walls in zip(pairs, without_waits, strict=True)
    ]


def _without_waits(timings: Sequence[Timing]) -> list[float]:
    """Take out waits beyond the usual, which may be the code's own, as under a CPU quota.

    Threads can wait at the same moment, so no call counts as faster than the fastest.
    """
    usual, fastest = (
        median(timing.queued for timing in timings),
        min(timing.wall for timing in timings),
    )
    return [max(fastest, timing.wall - max(0, timing.queued - usual)) for timing in timings]


def _ratio(times: Sequence[tuple[float, float]]) -> LaunchRatio:
    count = len(times)
    logs = sorted(math.log(head / base) for base, head in times)
    cut = int(count * _TRIMMED)
    kept = logs[cut : count - cut]
    base_mean, head_mean = (fmean(side) for side in zip(*times, strict=True))
    total = math.log(head_mean / base_mean)
    if count < 2:
        return LaunchRatio(total, total)
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    shares = [head / head_mean - base / base_mean for base, head in times]
    return LaunchRatio(fmean(kept), total, _error(winsorized) * count / len(kept), _error(shares))


def _error(values: Sequence[float]) -> float:
    """Give the standard error without `statistics.stdev`, which is slow enough to cool caches."""
    mean, count = fmean(values), len(values)
    return math.sqrt(sum((value - mean) ** 2 for value in values) / (count - 1) / count)
