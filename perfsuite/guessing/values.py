"""The values to try for an input, the likeliest first, as entries of the matrix's `inputs`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from perfsuite.guessing.uses import Shape, Use
from perfsuite.sdk import TensorType


class Guess(NamedTuple):
    keys: dict[str, Any]
    why: str


# By operator and slot: the slot of what is indexed, and its axis if no attribute names one.
_INDEXES = {
    ("Gather", 1): (0, 0),
    ("GatherBlockQuantized", 1): (0, 0),
    ("GatherElements", 1): (0, 0),
    ("Scatter", 1): (0, 0),
    ("ScatterElements", 1): (0, 0),
    ("EmbedLayerNormalization", 0): (2, 0),
    ("NegativeLogLikelihoodLoss", 1): (0, 1),
    ("SoftmaxCrossEntropyLoss", 1): (0, 1),
}
_SHAPES = {
    *(("ConstantOfShape", 0), ("Expand", 1), ("Reshape", 1), ("Resize", 3), ("CenterCropPad", 1)),
    *(("MaxUnpool", 2), ("Col2Im", 1), ("OneHot", 1), ("TopK", 1)),
}
_AXES = {("Slice", 3), ("Pad", 3), ("Unsqueeze", 1), ("Squeeze", 1)}
_ONES = {("Slice", 4), ("Range", 2), ("Tile", 1), ("Resize", 2), ("Upsample", 1)}
_DIVISORS = {("Div", 1), ("Mod", 1)}
_TO_THE_END = 2**31 - 1
_LONGEST_LIST = 8
_TRIED = "the first values with which the model ran"


def guesses(
    name: str, tensor: TensorType, uses: Sequence[Use], *, length: int | str, past: str | None
) -> list[Guess]:
    """`length` is the axis that a length would measure, and `past` that of a cache."""
    found = [
        *_by_name(name.lower(), tensor, length, past),
        *(guess for use in uses for guess in _by_use(use, tensor)),
        *_by_index(uses),
        Guess({}, ""),
        *_others(tensor, uses),
    ]
    return [each for n, each in enumerate(found) if all(each.keys != g.keys for g in found[:n])]


def _by_name(name: str, tensor: TensorType, length: int | str, past: str | None) -> Iterator[Guess]:
    is_float, is_short = "float" in tensor.dtype, len(tensor.shape) < 2
    if tensor.dtype == "str":
        return
    if re.search(r"padding_mask|mask_pad", name):
        yield Guess({"dist": "zeros"}, "nothing is padding")
    elif "mask" in name:
        yield Guess({"dist": "ones"}, "nothing is masked")
    elif name == "use_cache_branch":
        yield Guess({"value": True}, "the step that reads the cache")
    elif is_short and re.search(r"(^|_)(speed|scales?|scale_w|temperature)$", name) and is_float:
        yield Guess({"dist": "ones"}, "a factor that changes nothing")
    elif is_short and re.search(r"^sr$|sampl\w*_rate", name):
        yield Guess({"value": 16_000}, "a sampling rate")
    elif not is_float:
        yield from _integers_by_name(name, is_short, length, past)


def _integers_by_name(
    name: str, is_short: bool, length: int | str, past: str | None
) -> Iterator[Guess]:
    if re.search(r"token_type|segment", name):
        yield Guess({"dist": "zeros"}, "one segment")
    elif "position" in name:
        start = {"value": past} if past else {}
        yield Guess({"dist": "range", **start}, "each token's position")
    elif is_short and re.search(r"len(gth)?s?($|_)|num_(frames|tokens)", name):
        whole = f"{past} + {length}" if past else length
        yield Guess({"value": past if past and "past" in name else whole}, "the whole length")


def _by_index(uses: Sequence[Use]) -> Iterator[Guess]:
    sizes: Shape = []
    for use in uses:
        if place := _INDEXES.get((use.operator, use.slot)):
            shape, axis = use.inputs[place[0]], use.integers.get("axis", place[1])
            sizes += [shape[axis]] if shape and -len(shape) <= axis < len(shape) else []
        elif use.operator in ("GatherND", "ScatterND") and use.slot == 1:
            sizes += use.inputs[0] or []
    if known := [size for size in sizes if size]:
        yield Guess({"high": min(known)}, "indices into as many rows")


def _by_use(use: Use, tensor: TensorType) -> Iterator[Guess]:
    place, role = (use.operator, use.slot), f"an argument of {use.operator}"
    if place in _SHAPES:
        yield from (Guess({"value": value}, role) for value in _shapes(use, tensor))
    elif place in _AXES or (use.operator.startswith("Reduce") and use.slot == 1):
        yield Guess({"dist": "range"}, role)
    elif place in _ONES:
        yield Guess({"dist": "ones"}, role)
    elif place in _DIVISORS and "int" in tensor.dtype:
        yield Guess({"low": 1, "high": 8}, "a divisor")
    elif place in (("Slice", 1), ("Range", 0)):
        yield Guess({"dist": "zeros"}, role)
    elif place in (("Slice", 2), ("Range", 1)):
        yield Guess({"value": _TO_THE_END if use.operator == "Slice" else 64}, role)
    elif use.operator in ("GRU", "LSTM", "RNN") and use.slot == 4 and use.inputs[0]:
        yield Guess(
            {"value": use.inputs[0][use.integers.get("layout", 0)] or 1}, "the whole length"
        )


def _others(tensor: TensorType, uses: Sequence[Use]) -> Iterator[Guess]:
    if tensor.dtype == "str":
        yield Guess({"value": "1"}, _TRIED)
    elif "float" not in tensor.dtype or _count(tensor):
        yield from (Guess({"dist": dist}, _TRIED) for dist in ("zeros", "ones", "range"))
    if "int" in tensor.dtype and _count(tensor):
        shapes = (value for use in uses for value in _shapes(use, tensor))
        yield from (Guess({"value": value}, _TRIED) for value in (*shapes, 2, 16))


def _shapes(use: Use, tensor: TensorType) -> Iterator[list[int]]:
    """The lists of the input's length that the shapes around a node suggest."""
    count, axis = _count(tensor), use.integers.get("axis")
    shapes = [shape for shape in (*use.outputs[:1], *use.inputs[:1]) if shape]
    lists: list[Shape] = [shape[start:][:count] for shape in shapes for start in (-count, 0)]
    if all(shape and -len(shape) <= (axis or 0) < len(shape) for shape in use.outputs):
        along = [shape[axis or 0] for shape in use.outputs if shape]  # as Split's and TopK's
        lists = [along, *lists] if axis is not None else [*lists, along]
    for shape in shapes:  # as Squeeze's
        lists.append([n for n, size in enumerate(shape) if size == 1])
    lists.append([*[1] * (count - 1), -1])
    for each in lists:
        if count and len(each) == count and None not in each:
            yield [size or 0 for size in each]


def _count(tensor: TensorType) -> int:
    """Of the values of a scalar or a short list, and else 0."""
    sizes = [axis if isinstance(axis, int) else 0 for axis in tensor.shape]
    return math.prod(sizes) if len(sizes) < 2 and math.prod(sizes) <= _LONGEST_LIST else 0
