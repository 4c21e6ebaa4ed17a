"""The worker's end of its pipes."""

from __future__ import annotations

import os
from collections.abc import Iterator

from perfsuite.worker import protocol
from perfsuite.worker.protocol import Message


class Channel:
    """The parent waits for each reply, so no buffer holds anything when the worker forks."""

    def __init__(self, requests: int, replies: int) -> None:
        self.descriptors = (requests, replies)
        for descriptor in self.descriptors:
            os.set_inheritable(descriptor, False)
        self._requests = os.fdopen(requests, "rb")
        self._replies = os.fdopen(replies, "wb")

    def requests(self) -> Iterator[Message]:
        return map(protocol.decode, self._requests)

    def send(self, message: Message) -> None:
        self._replies.write(protocol.encode(message))
        self._replies.flush()

    def emit(self, kind: str, text: str) -> None:
        self.send({"event": kind, "text": text})
