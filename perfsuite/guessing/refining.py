"""Makes a table that runs into one that can be judged in reasonable time."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from perfsuite.guessing.search import Table
from perfsuite.guessing.sizes import LENGTH
from perfsuite.sdk import TensorType

OutputSizes = Callable[[Table], list[int]]  # of one call

_SLOW_SECONDS = 1.0
_SHORT = 16
_CALLS = 3


def shortened(
    table: Table, output_sizes: OutputSizes, clock: Callable[[], float] = time.perf_counter
) -> Table:
    start = clock()
    output_sizes(table)
    if (seconds := clock() - start) < _SLOW_SECONDS:
        return table
    shorter = {
        name: [_SHORT, f"a short length, as a call took {seconds:.1f} s with {size}"]
        for name, (size, why) in table["params"].items()
        if why == LENGTH.why and size > _SHORT
    }
    changed = table | {"params": table["params"] | shorter}
    with suppress(Exception):  # onnxruntime's errors share no narrower base
        if shorter and all(output_sizes(changed)):
            return changed
    return table


def steadied(table: Table, signature: Mapping[str, TensorType], output_sizes: OutputSizes) -> Table:
    """Where noise decides how much is computed, as in a voice, an input may turn it off."""
    candidates = list(_with_a_factor_at_0(table, signature))
    if not candidates:
        return table
    usual = [output_sizes(table) for _ in range(_CALLS)]
    if usual.count(usual[0]) == _CALLS:
        return table
    for changed in candidates:
        with suppress(Exception):
            sizes = [output_sizes(changed) for _ in range(_CALLS)]
            if sizes.count(sizes[0]) == _CALLS and 2 * sum(sizes[0]) >= min(map(sum, usual)):
                return changed
    return table


def _with_a_factor_at_0(table: Table, signature: Mapping[str, TensorType]) -> Iterator[Table]:
    why = "factors that change nothing, but 0 for noise that made each call's length differ"
    for name, guess in table["inputs"].items():
        tensor = signature[name]
        count = tensor.shape[0] if tensor.shape else 1
        is_a_list = "float" in tensor.dtype and len(tensor.shape) < 2 and isinstance(count, int)
        if is_a_list and guess["keys"] == {"dist": "ones"}:
            for place in range(int(count or 0)):
                keys = {"value": [int(n != place) for n in range(int(count or 0))]}
                yield table | {"inputs": table["inputs"] | {name: {"keys": keys, "why": why}}}
