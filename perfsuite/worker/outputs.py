"""The requests for a case's outputs. What they need does not count in the case's peak memory."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from perfsuite.worker.protocol import A_CALL, A_TIMED_CALL, NamedLeaves, doing, pack, unpack

if TYPE_CHECKING:
    from perfsuite.job import Followed
    from perfsuite.worker.server import Server

_SPOOL_SECONDS = 0.5  # One request stays short, so that `timeout` in effect limits one call.
_GLIMPSED_INPUTS, _GLIMPSED_LEAVES, _GLIMPSED_ELEMENTS = 3, 16, 512


class Outputs:
    def __init__(self, server: Server) -> None:
        self._job, self._scratch, self._unmeasured = server.job, server.scratch, server.peaks.paused

    def inputs(self) -> NamedLeaves:
        return pack(self._job.inputs(), self._scratch)

    @doing(A_CALL)
    def of_one_call(self, inputs: NamedLeaves) -> NamedLeaves:
        arrays = {name: leaf["array"] for name, leaf in unpack(inputs).items()}
        with self._unmeasured():
            return pack(self._job.outputs(arrays), self._scratch)

    @doing(A_TIMED_CALL)
    def glimpse(self, inputs: int) -> NamedLeaves:
        """Give a little of the outputs, of one call or for the first few of so many `inputs`."""
        with self._unmeasured():
            calls = [self._job.outputs_at(n) for n in range(min(inputs, _GLIMPSED_INPUTS))]
            leaves = {
                f"{number}.{name}": _thinned(leaf)
                for number, outputs in enumerate(calls or [self._job.outputs({})])
                for name, leaf in islice(outputs.items(), _GLIMPSED_LEAVES)
            }
            return pack(leaves, self._scratch)

    @doing(A_TIMED_CALL)
    def trace(self) -> NamedLeaves:
        return pack(self._job.trace(), self._scratch)

    def oracle(self) -> NamedLeaves:
        return pack(self._job.oracle(), self._scratch)

    @doing(A_TIMED_CALL)
    def spool(self, path: str, start: int, end: int) -> int:
        """Add some more inputs' outputs to the file, and return the index to go on from.

        They go to a file so that a whole dataset's outputs never have to fit in memory.
        """
        deadline = time.monotonic() + _SPOOL_SECONDS
        with self._unmeasured(), Path(path).open("ab") as stream:
            for index in range(start, end):
                outputs = self._job.outputs_at(index)
                write_outputs(stream, self._job.latest_input(), outputs)
                if time.monotonic() > deadline:
                    break
        return index + 1

    @doing(A_CALL)
    def text_to_follow(self, number: int) -> Mapping[str, Any]:
        return self._job.text_to_follow(number)

    @doing(A_CALL)
    def follow(self, text: Mapping[str, Any], number: int, as_control: bool) -> list[Followed]:
        return self._job.follow(text, number, as_control=as_control)

    def score(self, target: str, path: str, chosen: Sequence[bool] = (True,)) -> float:
        """Score the outputs in a file. `chosen` is repeated to say which of them count."""
        named = (plain(outputs) for _, outputs in read_spool(Path(path)))
        outputs = (each["output"] if [*each] == ["output"] else each for each in named)
        with self._unmeasured():
            return self._job.score(target, outputs, cycle(chosen))


def _thinned(leaf: dict[str, Any]) -> dict[str, Any]:
    if "array" in leaf:
        return leaf | {"array": leaf["array"].flat[:: leaf["array"].size // _GLIMPSED_ELEMENTS + 1]}
    if isinstance(value := leaf.get("value"), list | str):
        return leaf | {"value": value[:: len(value) // _GLIMPSED_ELEMENTS + 1]}
    return leaf


def write_outputs(stream: BinaryIO, name: str, outputs: NamedLeaves) -> None:
    """Write a line of JSON, and then each array as .npy."""
    heads = {
        key: leaf | {"array": None} if "array" in leaf else leaf for key, leaf in outputs.items()
    }
    stream.write(json.dumps([name, heads]).encode() + b"\n")
    for leaf in outputs.values():
        if "array" in leaf:
            import numpy as np

            np.save(stream, leaf["array"], allow_pickle=False)


def read_spool(path: Path) -> Iterator[tuple[str, NamedLeaves]]:
    with path.open("rb") as stream:
        while line := stream.readline():
            name, outputs = json.loads(line)
            for leaf in outputs.values():
                if "array" in leaf:
                    import numpy as np

                    leaf["array"] = np.load(stream, allow_pickle=False)
            yield name, outputs


def plain(outputs: NamedLeaves) -> dict[str, Any]:
    return {
        name: leaf["array"] if "array" in leaf else leaf.get("value", f"<{leaf.get('opaque')}>")
        for name, leaf in outputs.items()
    }
