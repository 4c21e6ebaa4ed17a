"""Reads an ONNX file's graph, with the onnx package."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perfsuite.errors import CaseError
from perfsuite.sdk import import_library


def without_weights(path: Path) -> Any:
    """The model, less the weights that lie in other files."""
    onnx = import_library("onnx", error=CaseError)
    try:
        return onnx.load(path, load_external_data=False)
    except Exception as error:  # protobuf's
        raise CaseError(f"{path} is not an ONNX model: {error}") from error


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
