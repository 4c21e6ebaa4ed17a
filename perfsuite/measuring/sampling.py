"""Warming up and sampling. They see time only through a `Timer`, so tests can replace it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

# Takes the calls in each sample and the number of samples. Returns seconds per call for each.
Timer = Callable[[int, int], list[float]]

# Reading the clock costs under a microsecond: less than 0.1% of a sample this long.
SHORTEST_SAMPLE = 0.5e-3

_MAX_CALLS_PER_SAMPLE = 100_000
# Requests stay short, so that `timeout` in effect limits one call.
_REQUEST_SECONDS = 0.25
_WINDOW_SECONDS = 0.1
_WINDOW_SAMPLES = 3
# A call this slow averages out its own noise, and fills a window alone.
_SLOW_CALL = 1.0
# Warm-up is over once a window is no faster than the one before it by more than this.
_SETTLED = 0.03


@dataclass(frozen=True)
class Warm:
    seconds: float  # per call
    settled: bool
    calls_per_sample: int


def has_settled(previous: float, latest: float) -> bool:
    return latest > previous * (1 - _SETTLED)


def _batch_size(seconds: float) -> int:
    return min(_MAX_CALLS_PER_SAMPLE, math.ceil(SHORTEST_SAMPLE / max(seconds, 1e-9)))


def warm_up(timer: Timer, *, estimate: float, limit: float) -> Warm:
    """Call until latency stops falling, or for `limit` seconds."""
    previous = math.inf
    spent = 0.0
    while True:
        calls = _batch_size(estimate)
        fewest = 1 if estimate > _SLOW_CALL else _WINDOW_SAMPLES
        window = _collect(timer, calls, estimate, seconds=_WINDOW_SECONDS, fewest=fewest)
        estimate = median(window)
        spent += sum(window) * calls
        if (settled := has_settled(previous, estimate)) or spent >= limit:
            return Warm(estimate, settled, _batch_size(estimate))
        previous = estimate


def sample(timer: Timer, warm: Warm, *, min_time: float, min_samples: int) -> list[float]:
    return _collect(
        timer, warm.calls_per_sample, warm.seconds, seconds=min_time, fewest=min_samples
    )


def _collect(
    timer: Timer, calls: int, estimate: float, *, seconds: float, fewest: int
) -> list[float]:
    samples: list[float] = []
    spent = 0.0
    while len(samples) < fewest or spent < seconds:
        each = max(estimate, 1e-9) * calls
        wanted = max(fewest - len(samples), math.ceil((seconds - spent) / each))
        batch = timer(calls, max(1, min(wanted, int(_REQUEST_SECONDS / each))))
        samples += batch
        spent += sum(batch) * calls
        estimate = median(batch)
    return samples
