"""Messages between parent and worker: one JSON object a line, on pipes of their own.

A request is `{"op": NAME, ...arguments}`. The worker sends any number of
`{"event": KIND, "text": ...}`, then `{"reply": ...}` or `{"error": TEXT, "category": ...}`.
Arrays travel as `.npy` files, with their dtype beside them because bfloat16 is stored as float32.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

VERSION = 1

Message = dict[str, Any]


def encode(message: Message) -> bytes:
    return json.dumps({"protocol": VERSION, **message}).encode() + b"\n"


def decode(line: bytes) -> Message:
    message = json.loads(line)
    if not isinstance(message, dict) or message.pop("protocol", None) != VERSION:
        raise ValueError(f"not a message of protocol {VERSION}: {line[:80]!r}")
    return message


def pack(values: Mapping[str, Message], folder: Path) -> dict[str, Message]:
    """Move each value's `array` into a file."""
    packed = {name: dict(value) for name, value in values.items()}
    for value in packed.values():
        if "array" in value:
            import numpy as np

            value["file"] = str(folder / f"{os.urandom(8).hex()}.npy")
            np.save(value["file"], value.pop("array"), allow_pickle=False)
    return packed


def unpack(packed: Mapping[str, Message]) -> dict[str, Message]:
    """Undo `pack`, and delete the files."""
    values = {name: dict(value) for name, value in packed.items()}
    for value in values.values():
        if "file" in value:
            import numpy as np

            path = Path(value.pop("file"))
            value["array"] = np.load(path, allow_pickle=False)
            path.unlink()
    return values
