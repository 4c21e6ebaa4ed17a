"""How the parent and a worker talk: one JSON object a line, on pipes of their own.

A request names a method of the worker's, so mypy checks its arguments and its reply against that
method's signature. Arrays travel as `.npy` files, with their dtype beside them because bfloat16 is
stored as float32.
"""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from perfsuite.worker.messages import Event, Failure, Message, Request

VERSION = 5  # of `Job.PROTOCOL`, which this worker can drive
_KIND = "perfsuite.message"
_STRAY = "a child of os.fork() has returned from the case's code. End it with os._exit()."

Method = TypeVar("Method", bound=Callable[..., Any])
NamedLeaves = dict[str, dict[str, Any]]


class Activity(NamedTuple):
    words: str  # by which an error says what the worker was doing
    uses_own_inputs: bool = False  # If such a request raises, the workload may have advice.


A_TIMED_CALL = Activity("a call", uses_own_inputs=True)
A_CALL = Activity("a call")


def doing(activity: Activity) -> Callable[[Method], Method]:
    """Mark a request with what it does, for the error that it may end in."""

    def mark(method: Method) -> Method:
        vars(method)["activity"] = activity
        return method

    return mark


def activity_of(method: Callable[..., Any]) -> Activity:
    return getattr(method, "activity", Activity(f"the {method.__name__} request"))


def encode(message: Message) -> bytes:
    return json.dumps(message, default=_as_table).encode() + b"\n"


def decode(line: bytes) -> Message:
    message = json.loads(line, object_hook=_from_table)
    if not isinstance(message, Message):
        raise ValueError(f"not a message: {line[:80]!r}")
    return message


def _as_table(value: Any) -> dict[str, Any]:
    if type(value) not in Message.kinds.values():
        raise TypeError(f"{type(value).__name__} is not JSON")
    fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return {_KIND: type(value).__name__, **fields}


def _from_table(table: dict[str, Any]) -> object:
    return Message.kinds[table.pop(_KIND)](**table) if _KIND in table else table


class Channel:
    """The worker's pipe ends. The parent awaits each reply, so the buffers are empty at a fork."""

    def __init__(self, requests: int, replies: int) -> None:
        self.descriptors = (requests, replies)
        for descriptor in self.descriptors:
            os.set_inheritable(descriptor, False)
        self._requests = os.fdopen(requests, "rb")
        self._replies = os.fdopen(replies, "wb")
        self.owner = os.getpid()

    def requests(self) -> Iterator[Request]:
        return (each for each in map(decode, self._requests) if isinstance(each, Request))

    def send(self, message: Message) -> None:
        # The child's replies would pass for the worker's, so the case ends here.
        is_stray = os.getpid() != self.owner and not isinstance(message, Event)
        self._replies.write(encode(Failure(_STRAY, "exception") if is_stray else message))
        self._replies.flush()
        if is_stray:
            os._exit(1)

    def emit(self, kind: str, text: str) -> None:
        self.send(Event(kind, text))


def pack(leaves: Mapping[str, Mapping[str, Any]], folder: Path) -> NamedLeaves:
    """Move each leaf's `array` into a file."""
    packed = {name: dict(leaf) for name, leaf in leaves.items()}
    for leaf in packed.values():
        if "array" in leaf:
            import numpy as np

            leaf["file"] = str(folder / f"{os.urandom(8).hex()}.npy")
            np.save(leaf["file"], leaf.pop("array"), allow_pickle=False)
    return packed


def unpack(packed: NamedLeaves) -> NamedLeaves:
    """Undo `pack`, and delete the files."""
    leaves = {name: dict(leaf) for name, leaf in packed.items()}
    for leaf in leaves.values():
        if "file" in leaf:
            import numpy as np

            path = Path(leaf.pop("file"))
            leaf["array"] = np.load(path, allow_pickle=False)
            path.unlink()
    return leaves
