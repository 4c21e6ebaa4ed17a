"""Walks an ONNX model's graphs."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from perfsuite.base.libraries import import_library
from perfsuite.base.onnx_files import without_weights
from perfsuite.base.tensors import coarsest
from perfsuite.errors import CaseError

Node = tuple[str, str]  # its name, which may be empty, and its operator

COARSEST = "bfloat16"  # that has a tolerance. It stands for the types of 8 and 4 bits too.


def graphs(outer: Any) -> Iterator[Any]:
    """A graph or function, and the branches and loop bodies within it."""
    yield outer
    for node in outer.node:
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from graphs(inner)


def constants(model: Any) -> Iterator[Any]:
    for graph in graphs(model.graph):
        yield from graph.initializer
        yield from (each.t for node in graph.node for each in node.attribute if each.HasField("t"))


def precision_of_weights(model: Path) -> str:
    """A model may compute in a narrower type than it takes and gives."""
    onnx = import_library("onnx", error=CaseError)
    types = {each.data_type for each in without_weights(model).graph.initializer}
    return precision_of(onnx.helper.tensor_dtype_to_np_dtype(each).name for each in types)


def precision_of(dtypes: Iterable[str | None]) -> str:
    return coarsest(COARSEST if str(each).startswith("float8") else each for each in dtypes)


def nodes_by_source(model: Path) -> tuple[Counter[Node], Counter[Node]]:
    """Count the nodes that compute only from shapes and constants, and those that get data."""
    graph = without_weights(model).graph
    on_shapes, on_data = Counter[Node](), Counter[Node]()
    data = {each.name for inner in graphs(graph) for each in inner.input}
    data -= {each.name for each in graph.initializer}
    for node in (each for inner in graphs(graph) for each in inner.node):
        gets_data = data & {*node.input} or any(each.HasField("g") for each in node.attribute)
        if gets_data and node.op_type not in ("Shape", "Size"):
            data.update(node.output)
            on_data[node.name, node.op_type] += 1
        else:
            on_shapes[node.name, node.op_type] += 1
    return on_shapes, on_data
