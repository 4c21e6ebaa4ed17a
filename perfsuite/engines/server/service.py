"""Sends a workload's own requests to a server, and reads each reply to its end."""

import json
from collections.abc import Iterator
from typing import Any

from perfsuite.base.streaming import is_empty
from perfsuite.sdk import Call, LoadedComponent, ServerProcess, Tensors, tokens_arrived
from perfsuite.sdk.components import Reply

_EVENTS = "text/event-stream"
_LINES = ("application/x-ndjson", "application/jsonl", "application/json-seq")
_END = "[DONE]"


class LoadedService(LoadedComponent):
    def __init__(self, server: ServerProcess) -> None:
        self._server = server

    def bind(self, inputs: Tensors) -> Call:
        request = self._server.client.build_request(**inputs)

        def call() -> Reply:
            with self._server.reply_to(request) as response:
                kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
                if (pieces := _pieces(response, kind)) is None:
                    return Reply(kind, response.read())
                content, has_begun = bytearray(), False
                for piece in pieces:
                    if has_begun := has_begun or not _is_empty(piece):
                        tokens_arrived()
                    content += piece
                return Reply(kind, bytes(content))

        return call


def _pieces(response: Any, kind: str) -> Iterator[bytes] | None:
    """Go through a reply that is a stream. Give None for one that is of no use until its end."""
    import httpx2

    if kind == _EVENTS:
        events = (each.data for each in httpx2.EventSource(response))
        return (_on_one_line(data) for data in events if data and data != _END)
    if kind in _LINES:
        return (f"{line}\n".encode() for line in response.iter_lines() if line)
    is_chunked = "chunked" in response.headers.get("transfer-encoding", "")
    return filter(None, response.iter_bytes()) if is_chunked and "json" not in kind else None


def _on_one_line(data: str) -> bytes:
    return (json.dumps(data) if "\n" in data else data).encode() + b"\n"


def _is_empty(piece: bytes) -> bool:
    try:
        return is_empty(json.loads(piece))
    except ValueError:
        return False
