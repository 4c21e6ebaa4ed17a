"""Outputs in one file, so that those of a whole dataset never have to fit in memory."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from perfsuite.worker.protocol import Message


def write(stream: BinaryIO, name: str, outputs: Mapping[str, Message]) -> None:
    """A line of JSON, and then each array as .npy."""
    heads = {
        key: leaf | {"array": None} if "array" in leaf else leaf for key, leaf in outputs.items()
    }
    stream.write(json.dumps([name, heads]).encode() + b"\n")
    for leaf in outputs.values():
        if "array" in leaf:
            import numpy as np

            np.save(stream, leaf["array"], allow_pickle=False)


def read(path: Path) -> Iterator[tuple[str, dict[str, Message]]]:
    with path.open("rb") as stream:
        while line := stream.readline():
            name, outputs = json.loads(line)
            for leaf in outputs.values():
                if "array" in leaf:
                    import numpy as np

                    leaf["array"] = np.load(stream, allow_pickle=False)
            yield name, outputs


def plain(outputs: Mapping[str, Message]) -> dict[str, Any]:
    return {
        name: leaf["array"] if "array" in leaf else leaf.get("value", f"<{leaf.get('opaque')}>")
        for name, leaf in outputs.items()
    }
