"""A launch's figures of time, from its samples."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, median

from perfsuite.verdict.pairs import Turn
from perfsuite.verdict.tails import percentile
from perfsuite.worker.drivers import sequential, streaming
from perfsuite.worker.protocol import Message

_MOST_STORED = 10_000  # calls of a launch; of more, a random part is kept


def series_of(
    turns: Sequence[Turn], facts: Message, tails: Iterable[str]
) -> dict[str, list[float]]:
    seconds, parts = _calls(turns), defaultdict(list)
    for name, part in (item for each in turns for item in each.parts.items()):
        parts[name].append(part)
    found = sequential.figures(seconds, facts["items"], facts["flops"])
    if periods := [each.period for each in turns if each.period]:
        found["throughput"] = [facts["items"] / fmean(periods)]
        found.pop("gflops", None)
    found |= {name: [percentile(name, seconds)] for name in tails if turns[0].each}
    found |= streaming.figures({name: _thinned(_calls(each)) for name, each in parts.items()})
    return found | {"latency": _thinned(seconds) if turns[0].each else seconds}


def by_input(turns: Sequence[Turn]) -> dict[str, float]:
    """The median of each sample or size."""
    seconds = defaultdict(list)
    for turn in turns:
        for name, each in zip(turn.names, turn.each, strict=False):
            seconds[name].append(each)
    return {name: median(each) for name, each in seconds.items()}


def _calls(turns: Sequence[Turn]) -> list[float]:
    return [seconds for turn in turns for seconds in turn.each or [turn.wall]]


def _thinned(seconds: list[float]) -> list[float]:
    if len(seconds) <= _MOST_STORED:
        return seconds
    return [seconds[n] for n in sorted(random.Random(0).sample(range(len(seconds)), _MOST_STORED))]
