"""How long each sample or size takes, in little memory, however large the dataset is."""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from statistics import median
from struct import Struct
from tempfile import SpooledTemporaryFile

from perfsuite.worker.messages import Timing

_MOST_NAMES = 1000
_FEWEST_KEPT = 1000  # calls of a launch
_PASSES_KEPT = 3
_CALL = Struct("<qf")
_MOST_BYTES_IN_MEMORY = 2**16


class CallsByInput:
    """A launch's latest calls: the key of each one's input, and its seconds. Many go to a file."""

    def __init__(self, timings: Sequence[Timing] = (), inputs: int = 0) -> None:
        self._file = SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        named = [each for each in timings if each.input_keys]
        calls = (call for e in named for call in zip(e.input_keys, e.call_seconds, strict=False))
        older = sum(len(each.input_keys) for each in named) - max(
            _FEWEST_KEPT, _PASSES_KEPT * inputs
        )
        for call in islice(calls, max(0, older), None):
            self._file.write(_CALL.pack(*call))

    def __iter__(self) -> Iterator[tuple[int, float]]:
        self._file.seek(0)
        while block := self._file.read(_CALL.size * _FEWEST_KEPT):
            yield from _CALL.iter_unpack(block)

    def __del__(self) -> None:
        self._file.close()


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
        for key, seconds in launch:
            if key in wanted:
                calls[key].append(seconds)
        for key, each in calls.items():
            medians[key].append(median(each))
    return {name: median(medians[key]) for key, name in wanted.items() if key in medians}
