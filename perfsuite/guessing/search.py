"""Tries guesses on a model until it runs."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from perfsuite.guessing import values
from perfsuite.guessing.sizes import BATCH, PAST, Kind, Sizes
from perfsuite.guessing.uses import Graph
from perfsuite.sdk import TensorType

# `params` has a size and its reason for each name. `inputs` has each one's keys and `why`.
Table = dict[str, dict[str, Any]]

_MOST_TRIALS = 500
_MOST_SECONDS = 60


class Guesses:
    def __init__(
        self, signature: Mapping[str, TensorType], graph: Graph, config: Mapping[str, Any]
    ) -> None:
        self._signature, self._graph = signature, graph
        self._sizes = Sizes(signature, graph, config)
        self._past = next((k for k, kind in self._sizes.params.items() if kind is PAST), None)

    def tables(self) -> Iterator[Table]:
        """Those with the fewest departures from the likeliest guesses come first."""
        kinds, names = self._sizes.kinds(), list(self._signature)
        counts = [
            *(len(self._choices(name, 1)) for name in names),
            *(len(kind.sizes) for kind in kinds),
        ]
        for total in range(sum(counts) - len(counts) + 1):
            for ranks in _adding_up_to(total, counts):
                sized = zip(kinds, ranks[len(names) :], strict=True)
                yield self._table(ranks[: len(names)], {k: k.sizes[n] for k, n in sized})

    def _table(self, ranks: Sequence[int], size_of: Mapping[Kind, int]) -> Table:
        params = {name: [size_of[kind], kind.why] for name, kind in self._sizes.params.items()}
        shapes = {
            name: [size_of[axis] if isinstance(axis, Kind) else axis for axis in axes]
            for name, axes in self._sizes.axes.items()
        }
        inputs = {}
        for (name, tensor), rank in zip(self._signature.items(), ranks, strict=True):
            choices = self._choices(name, self._length_for(name, shapes))
            keys, why = choices[min(rank, len(choices) - 1)]
            if shapes[name] != list(tensor.shape):
                declared = ", ".join(str(axis or "?") for axis in tensor.shape)
                keys, why = {"shape": shapes[name], **keys}, f"the model says [{declared}]; {why}"
            if keys:
                inputs[name] = {"keys": keys, "why": why.removesuffix("; ")}
        return {"params": params, "inputs": inputs}

    def _choices(self, name: str, length: int | str) -> list[values.Guess]:
        uses = self._graph.uses.get(name, ())
        found = values.guesses(name, self._signature[name], uses, length=length, past=self._past)
        if not (shapes := self._sizes.whole_shapes(name)):
            return found
        return [
            values.Guess({"shape": shape, **keys}, f"the model gives it no shape; {why}")
            for keys, why in found
            for shape in shapes
        ]

    def _length_for(self, name: str, shapes: Mapping[str, Sequence[int | str]]) -> int | str:
        """Of the input that is named most like it: the last dynamic axis, or else the second."""
        others = [each for each in shapes if each != name and len(shapes[each]) > 1]
        if not others:
            return 1
        measured = max(others, key=lambda each: len(list(_common_start(each, name))))
        for axis, size in reversed(
            [*zip(self._sizes.axes[measured], shapes[measured], strict=True)]
        ):
            kind = self._sizes.params.get(axis) if isinstance(axis, str) else axis
            if not isinstance(axis, int) and kind is not BATCH:
                return size
        return shapes[measured][1]


def first_that_works(
    tables: Iterator[Table], output_sizes: Callable[[Table], list[int]]
) -> tuple[Table, Exception | None]:
    """One that gives no empty output, if there is any. If none runs, the first with its error."""
    deadline, ran, failed = time.monotonic() + _MOST_SECONDS, None, None
    for table in itertools.islice(tables, _MOST_TRIALS):
        try:
            if all(output_sizes(table)):
                return table, None
            ran = ran or table
        except Exception as error:  # onnxruntime's errors share no narrower base
            failed = failed or (table, error)
        if time.monotonic() > deadline:
            break
    if ran:
        return ran, None
    assert failed is not None
    return failed


def _adding_up_to(total: int, counts: Sequence[int]) -> Iterator[list[int]]:
    """Each list of ranks below `counts` with that sum."""
    free = [place for place, count in enumerate(counts) if count > 1]
    for raised in itertools.combinations_with_replacement(free, total):
        ranks = [raised.count(place) for place in range(len(counts))]
        if all(rank < count for rank, count in zip(ranks, counts, strict=True)):
            yield ranks


def _common_start(one: str, other: str) -> Iterator[tuple[str, str]]:
    return itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
