"""A profiler splits a call's time among its nodes, in a worker that is never timed."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from perfsuite.sdk.components import Call


class Node(NamedTuple):
    stage: str  # the component
    name: str
    op: str
    shapes: str = ""


class Profiler:
    """Collects each node's seconds in each call. This base class sees no nodes."""

    def __init__(self) -> None:
        self._calls: list[dict[Node, float]] = []

    def record(self, call: Call) -> None:
        self._calls.append({})
        self.profile(call)

    def profile(self, call: Call) -> None:
        """Make the call, and `add` what it did."""
        call()

    def add(self, node: Node, seconds: float, *, call: int = -1) -> None:
        self._calls[call][node] = self._calls[call].get(node, 0) + seconds

    def finish(self, folder: Path) -> list[dict[str, Any]]:
        """List the nodes in the order in which they first ran, with their seconds in each call."""
        self.save_traces(folder)
        nodes = dict.fromkeys(node for call in self._calls for node in call)
        return [
            {**node._asdict(), "seconds": [call.get(node, 0) for call in self._calls]}
            for node in nodes
        ]

    def paths(self, rows: Sequence[Mapping[str, Any]]) -> list[tuple[Sequence[str], float]]:
        """Give a flame graph's paths with their seconds. By default, a node's name is its path."""
        return [
            (
                [*filter(None, [row["stage"], *re.split("[./]", row["name"])])],
                median(row["seconds"]),
            )
            for row in rows
        ]

    def save_traces(self, folder: Path) -> None:
        """Write traces in Chrome's format. By default, the last call's nodes lie end to end."""
        if self._calls[-1]:
            (folder / "trace.json").write_text(json.dumps(list(_events(self._calls[-1]))))


def spell_shapes(shapes: Iterable[Iterable[int]]) -> str:
    return ", ".join(filter(None, ("x".join(map(str, shape)) for shape in shapes)))


def _events(call: dict[Node, float]) -> Iterable[dict[str, Any]]:
    start = 0.0
    for node, seconds in call.items():
        where = {"ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": seconds * 1e6}
        yield {"name": node.name, "cat": node.op, **where}
        start += seconds * 1e6
