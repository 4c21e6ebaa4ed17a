"""Walks an ONNX model's graphs."""

from collections.abc import Iterator
from typing import Any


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
