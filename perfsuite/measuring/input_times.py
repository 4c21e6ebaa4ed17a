"""How long each sample or size takes, in a few bytes for each, however large the dataset is."""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from perfsuite.worker.messages import Timing

_MOST_NAMES = 1000
_FEWEST_KEPT = 1000  # calls of a launch
_PASSES_KEPT = 3


class CallsByInput(NamedTuple):
    """A launch's latest calls: the key of each one's input, and its seconds."""

    keys: Sequence[int] = ()
    seconds: Sequence[float] = ()

    @classmethod
    def of(cls, timings: Sequence[Timing], inputs: int) -> "CallsByInput":
        named = [each for each in timings if each.input_keys]
        keys = array("q", (key for each in named for key in each.input_keys))
        seconds = array("f", (one for each in named for one in each.call_seconds))
        kept = max(_FEWEST_KEPT, _PASSES_KEPT * inputs)
        return cls(keys[-kept:], seconds[-kept:])


class SlowestInputs:
    """Keeps the names of only the slowest inputs, as a report shows no others."""

    def __init__(self) -> None:
        self._longest: dict[str, float] = {}

    @property
    def names(self) -> list[str]:
        return list(self._longest)

    def take_names(self, timing: Timing) -> Timing:
        """Give the timing in its smallest form, with a key in place of each input's name."""
        if not timing.inputs:
            return timing
        for name, seconds in zip(timing.inputs, timing.call_seconds, strict=False):
            self._longest[name] = max(seconds, self._longest.get(name, 0))
        if len(self._longest) > 2 * _MOST_NAMES:
            slowest = heapq.nlargest(_MOST_NAMES, self._longest.items(), key=lambda e: e[1])
            self._longest = dict(slowest)
        keys, seconds_of_calls = (
            array("q", map(hash, timing.inputs)),
            array("d", timing.call_seconds),
        )
        return replace(timing, inputs=(), input_keys=keys, call_seconds=seconds_of_calls)


def seconds_by_input(launches: Iterable[CallsByInput], names: Iterable[str]) -> dict[str, float]:
    """Give each named input's median over the launches, of its median in each."""
    wanted: Mapping[int, str] = {hash(name): name for name in names}
    medians = defaultdict(list)
    for launch in launches:
        calls = defaultdict(list)
        for key, seconds in zip(*launch, strict=False):
            if key in wanted:
                calls[key].append(seconds)
        for key, each in calls.items():
            medians[key].append(median(each))
    return {name: median(medians[key]) for key, name in wanted.items() if key in medians}
