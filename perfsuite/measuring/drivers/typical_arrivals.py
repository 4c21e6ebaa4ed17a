"""Chooses a short series of random arrivals that is as bursty as an endless one.

A tail is made by the few largest bursts. A thousand arrivals usually lack those, and sometimes have
too many, which puts a queue's capacity 5% too high, give or take 8%. Choosing among many series
takes most of that away. It looks at no side's times, so it favours neither.
"""

import random
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from perfsuite.worker.drivers.arrivals import random_gaps

_DRAWS = (
    500_000  # for all the series to choose from, and for the one that stands for an endless one
)
_SHARES_OF_TIME = (0.5, 0.7, 0.85, 0.93)  # for which a queue is busy
_PERCENTILES = (75, 90, 95, 99)


class Arrivals(NamedTuple):
    seed: int
    mean_gap: float  # which is only near 1, so a rate is multiplied by it to be met exactly


def typical_arrivals(calls: int, seed: int) -> Arrivals:
    chance, usual = random.Random(seed), _of_an_endless_series()
    seeds = [chance.getrandbits(32) for _ in range(max(1, _DRAWS // calls))]
    best = min(seeds, key=lambda each: ((_burstiness(_gaps(each, calls)) - usual) ** 2).sum())
    return Arrivals(best, float(_gaps(best, calls).mean()))


@cache
def _of_an_endless_series() -> Any:
    return _burstiness(_gaps(0, _DRAWS))


def _gaps(seed: int, calls: int) -> Any:
    import numpy as np

    return np.fromiter(islice(random_gaps(seed), calls), float)


def _burstiness(gaps: Any) -> Any:
    """Give the logs of the times that calls would take in some queues of one server."""
    import numpy as np

    services = np.array(_SHARES_OF_TIME)[:, np.newaxis]
    work_ahead = np.cumsum(services - gaps / gaps.mean(), axis=1)
    times = work_ahead - np.minimum.accumulate(work_ahead, axis=1) + services
    # A busier queue's times change more with the rate, so they need to match less closely.
    return np.log(np.percentile(times, _PERCENTILES, axis=1)) * (1 - services.T)
