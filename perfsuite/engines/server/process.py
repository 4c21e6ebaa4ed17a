"""A server as the worker's child, with which it is suspended, counted and ended."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path
from typing import Any

from perfsuite.base.units import SECONDS, format_quantity
from perfsuite.engines.server.options import ServerOptions
from perfsuite.sdk import EngineUnavailableError, ProgramError

_HOST = "127.0.0.1"
_POLL_SECONDS = 0.02
_ANSWER_SECONDS = 2.0
_DYING_SECONDS = 1.0  # from a closed connection to an exit status
_STILL_LOADING = 503


class ServerProcess:
    def __init__(self, options: ServerOptions, root: Path) -> None:
        import httpx2

        with socket.create_server((_HOST, 0)) as free:
            port = free.getsockname()[1]
        threads = options.threads or os.cpu_count()
        command = [
            word.replace("{port}", str(port)).replace("{threads}", str(threads))
            for word in options.command
        ]
        try:
            self._process = subprocess.Popen(command, cwd=root, stdin=subprocess.DEVNULL)
        except OSError as error:
            raise EngineUnavailableError(f"cannot start {command[0]}: {error.strerror}") from error
        self.client = httpx2.Client(
            base_url=f"http://{_HOST}:{port}",
            timeout=None,  # the case has one, which leaves out the time that it is suspended
            trust_env=False,  # no proxy
            verify=False,  # there is no TLS, and its certificates are slow to load
            # A server drops a connection that has idled through the other side's turn.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
        )

    def await_model(self, seconds: float) -> dict[str, Any]:
        """Until it is ready. Returns what it tells of its model."""
        import httpx2

        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.require_life("before it was ready")
            with contextlib.suppress(httpx2.TransportError):
                replies = [
                    self.client.get(path, timeout=_ANSWER_SECONDS)
                    for path in ("/health", "/v1/models")
                ]
                if all(each.status_code != _STILL_LOADING for each in replies):
                    return _first_model(replies[-1])
            time.sleep(_POLL_SECONDS)
        raise ProgramError(
            f"the server was not ready at {_HOST} after {format_quantity(seconds, SECONDS)}. "
            "If it needs longer, raise the engine's `startup`."
        )

    def require_life(self, when: str, *, is_suspected: bool = False) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = self._process.wait(_DYING_SECONDS if is_suspected else 0)
            how = f"exited with status {status}" if status >= 0 else f"died of signal {-status}"
            raise ProgramError(f"the server {how} {when}")

    def close(self) -> None:
        """A moment to end by itself, so that it can free what outlives a process."""
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_DYING_SECONDS)


def _first_model(reply: Any) -> dict[str, Any]:
    try:
        return dict(reply.json()["data"][0])
    except (LookupError, TypeError, ValueError):
        return {}  # it need not list any
