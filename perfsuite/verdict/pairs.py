"""One launch's log ratios, from calls that the two sides made in turn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

_TRIMMED = 0.2  # from each end


@dataclass(frozen=True)
class Turn:
    """Seconds per call, for one sample of one side."""

    wall: float
    # Only if one thread did all the work and never blocked. Then this is the wall time less what
    # other processes took from it.
    cpu: float | None = None


Round = tuple[Turn, ...]  # one of each side, the base first


@dataclass(frozen=True)
class LaunchRatio:
    typical: float  # ln(head / base) of a typical call
    total: float  # ln(head / base) of all the time spent, rare slow calls included
    standard_error: float  # of the less certain of the two, within this launch


def launch_ratio(pairs: Sequence[Round]) -> LaunchRatio:
    """By whichever clock is steadier. The choice ignores which side is faster, so is unbiased."""
    by_wall = [(base.wall, head.wall) for base, head in pairs]
    by_cpu = [(b.cpu, h.cpu) if b.cpu and h.cpu else (b.wall, h.wall) for b, h in pairs]
    return min(_ratio(by_wall), _ratio(by_cpu), key=lambda ratio: ratio.standard_error)


def _ratio(times: Sequence[tuple[float, float]]) -> LaunchRatio:
    count = len(times)
    logs = sorted(math.log(head / base) for base, head in times)
    cut = int(count * _TRIMMED)
    kept = logs[cut : count - cut]
    base_mean, head_mean = (fmean(side) for side in zip(*times, strict=True))
    total = math.log(head_mean / base_mean)
    if count < 2:
        return LaunchRatio(total, total, math.inf)
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    spread = max(
        stdev(winsorized) * count / len(kept),
        stdev(head / head_mean - base / base_mean for base, head in times),
    )
    return LaunchRatio(fmean(kept), total, spread / math.sqrt(count))
