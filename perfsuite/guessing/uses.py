"""What a model's graph does with each of its inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perfsuite.base import onnx_files
from perfsuite.engines import onnx_graph
from perfsuite.errors import CaseError

Shape = list[int | None]  # None where an axis is dynamic

# These hand on their first input's values, and some its shape too.
_KEEP_SHAPE = {"Cast", "CastLike", "Identity"}
_KEEP_VALUES = _KEEP_SHAPE | {"Expand", "Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


@dataclass(frozen=True)
class Use:
    operator: str
    slot: int
    keeps_shape: bool  # nothing has reshaped the input on its way here
    inputs: list[Shape | None]  # of the node. None where the rank is not known.
    outputs: list[Shape | None]
    integers: Mapping[str, int]  # of its attributes


@dataclass(frozen=True)
class Graph:
    uses: Mapping[str, list[Use]] = field(default_factory=dict)
    unranked: frozenset[str] = frozenset()
    sequences: Mapping[str, Shape | None] = field(default_factory=dict)  # their elements' shapes


def read_graph(path: Path) -> Graph:
    """Empty without the onnx package, and then only names and trials guide the guesses."""
    try:
        model = onnx_files.without_weights(path)
    except CaseError:
        return Graph()
    import onnx

    with suppress(Exception):  # inference is stricter than onnxruntime, and ends at 2 GB
        model = onnx.shape_inference.infer_shapes(model)
    shapes: dict[str, Shape | None] = {}
    readers = defaultdict(list)
    for graph in onnx_graph.graphs(model.graph):
        for value in (*graph.value_info, *graph.output, *graph.input):
            shapes[value.name] = _shape(value.type.tensor_type)
        shapes |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}
        for node in graph.node:
            for slot, name in enumerate(node.input):
                readers[name].append((node, slot))

    def uses_of(name: str, keeps_shape: bool) -> Iterator[Use]:
        for node, slot in readers[name]:
            if slot == 0 and node.op_type in _KEEP_VALUES:
                yield from uses_of(node.output[0], keeps_shape and node.op_type in _KEEP_SHAPE)
            else:
                ends = ([shapes.get(each) for each in end] for end in (node.input, node.output))
                integers = {each.name: each.i for each in node.attribute if each.HasField("i")}
                yield Use(node.op_type, slot, keeps_shape, next(ends), next(ends), integers)

    types = {each.name: each.type for each in model.graph.input}
    types = {
        k: v.optional_type.elem_type if v.HasField("optional_type") else v for k, v in types.items()
    }
    return Graph(
        {name: list(uses_of(name, True)) for name in types},
        frozenset(name for name, each in types.items() if _shape(each.tensor_type) is None),
        {
            name: _shape(each.sequence_type.elem_type.tensor_type)
            for name, each in types.items()
            if each.HasField("sequence_type")
        },
    )


def _shape(tensor: Any) -> Shape | None:
    if not tensor.HasField("shape"):
        return None
    return [axis.dim_value if axis.HasField("dim_value") else None for axis in tensor.shape.dim]
