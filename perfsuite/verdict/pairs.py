"""One launch's log ratios, from calls that the two sides made in turn."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median

_TRIMMED = 0.2  # from each end


@dataclass(frozen=True, slots=True)
class Turn:
    """Seconds per call, for one sample of one side."""

    wall: float
    # Only if one thread did all the work and never blocked. Then this is the wall time less what
    # other processes took from it.
    cpu: float | None = None
    queued: float = 0  # that a pool's threads waited for cores that other processes held
    parts: Mapping[str, "Turn"] = field(default_factory=dict)  # of a stream, by their metrics
    each: Sequence[float] = ()  # call's own time, where they were timed one by one
    names: Sequence[str] = ()  # of their samples or sizes
    period: float | None = None  # under load, where `wall` is the median: from one end to the next
    spent: float | None = None  # on each call, with what is not timed

    @property
    def seconds(self) -> float:
        """That each call has taken of the run's time."""
        return self.spent or self.wall


Round = tuple[Turn, ...]  # one of each side, the base first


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
    """By whichever clock is steadier. The choice ignores which side is faster, so is unbiased."""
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


def with_parts(pairs: Sequence[Round], floors: Mapping[str, float]) -> LaunchRatio:
    """`floors` names the parts to look for."""
    found = {name: of_part(pairs, name, floor) for name, floor in floors.items()}
    parts = {name: launch_ratio(each) for name, each in found.items() if each}
    return replace(launch_ratio(pairs), parts=parts)


def of_part(pairs: Sequence[Round], name: str, floor: float) -> list[Round]:
    """Where both sides have it."""

    def floored(turn: Turn) -> Turn:
        return Turn(max(floor, turn.wall), None if turn.cpu is None else max(floor, turn.cpu))

    whole = (each for each in pairs if all(name in turn.parts for turn in each))
    return [tuple(floored(turn.parts[name]) for turn in each) for each in whole]


def cpu_times(pairs: Sequence[Round]) -> list[tuple[float, float]]:
    """Less what other processes took. Where either side lacks a CPU time, by their waits."""
    without_waits = zip(*map(_without_waits, zip(*pairs, strict=True)), strict=True)
    return [
        (base.cpu, head.cpu) if base.cpu and head.cpu else walls
        for (base, head), walls in zip(pairs, without_waits, strict=True)
    ]


def _without_waits(turns: Sequence[Turn]) -> list[float]:
    """The usual wait stays in: it may be the code's own doing, as under a container's CPU quota.

    Threads can wait at the same moment, so no call counts as faster than the fastest.
    """
    usual, fastest = median(turn.queued for turn in turns), min(turn.wall for turn in turns)
    return [max(fastest, turn.wall - max(0, turn.queued - usual)) for turn in turns]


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
    """Not by `statistics.stdev`, whose exact arithmetic is slow enough to cool the caches."""
    mean, count = fmean(values), len(values)
    return math.sqrt(sum((value - mean) ** 2 for value in values) / (count - 1) / count)
