"""Runs an HTTP server for an engine. Its imports wait for their use, as every worker loads this."""

from __future__ import annotations

import contextlib
import errno
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from perfsuite.base.libraries import import_library
from perfsuite.base.units import SECONDS, format_quantity
from perfsuite.base.variables import default_threads
from perfsuite.errors import CaseError, EngineUnavailableError, ProgramError

_HOST = "127.0.0.1"
_POLL_SECONDS = 0.02
_SHUTDOWN_SECONDS = 10.0
_MOST_OPEN_FILES = 2**16
_DYING_SECONDS = 1.0  # from a closed connection to an exit status
_STILL_LOADING = 503
_SERVER_ERRORS = range(500, 600)


class RefusedError(ProgramError):
    """The server has answered a request with an error, and generated nothing for it."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ServerProcess:
    """Runs a server on a free port of 127.0.0.1, with an httpx2 `client` that talks to it.

    It is the worker's child, so it is suspended, counted and ended with the worker.
    """

    def __init__(
        self,
        command: Iterable[str],
        folder: Path,
        *,
        threads: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Start `command` in `folder`, with {port} and {threads} filled in."""
        import socket
        import subprocess

        httpx2 = import_library("httpx2", extra="server")
        self._psutil = import_library("psutil", extra="server")
        with socket.create_server((_HOST, 0)) as free:
            port = self._port = free.getsockname()[1]
        threads = threads or default_threads() or os.cpu_count()
        words = [w.replace("{port}", str(port)).replace("{threads}", str(threads)) for w in command]
        try:
            self._process = subprocess.Popen(words, cwd=folder, stdin=subprocess.DEVNULL)
        except OSError as error:
            raise EngineUnavailableError(f"cannot start {words[0]}: {error.strerror}") from error
        _allow_many_connections()
        self.client = httpx2.Client(
            base_url=f"http://{_HOST}:{port}",
            headers=headers,
            timeout=None,  # the case has one, which leaves out the time that it is suspended
            trust_env=False,  # no proxy
            verify=False,  # there is no TLS, and its certificates are slow to load
            # A server drops a connection that has idled through the other side's turn.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
        )

    def await_ready(
        self, paths: Sequence[str], seconds: float, *, advice: str = "", must_succeed: bool = False
    ) -> list[Any]:
        """Wait until every path answers a GET with anything but 503, and give those replies.

        With `must_succeed`, any server error means that it is not ready yet, and a refusal fails.
        """
        import httpx2

        deadline = time.monotonic() + seconds
        not_yet = _SERVER_ERRORS if must_succeed else (_STILL_LOADING,)
        while (left := deadline - time.monotonic()) > 0:
            self.require_life("before it was ready")
            with contextlib.suppress(httpx2.TransportError):
                replies = [self.client.get(path, timeout=left) for path in paths]
                if all(each.status_code not in not_yet for each in replies):
                    for each in (e for e in replies if must_succeed and not e.is_success):
                        raise ProgramError(
                            f"the server answered {each.status_code} at {each.url.path}"
                        )
                    self._require_own_listener()
                    return replies
            time.sleep(_POLL_SECONDS)
        waited = format_quantity(seconds, SECONDS)
        raise ProgramError(f"the server was not ready at {_HOST} after {waited}. {advice}".strip())

    @contextlib.contextmanager
    def answering_within(self, seconds: float) -> Iterator[None]:
        """Have the requests that are built in this block raise TimeoutError after a silence."""
        self.client.timeout = seconds
        try:
            yield
        finally:
            self.client.timeout = None

    @contextlib.contextmanager
    def reply_to(self, request: Any) -> Iterator[Any]:
        """Send a request, and give its reply to be read. Anything but a whole success raises."""
        import httpx2

        try:
            response = self.client.send(request, stream=True)
            try:
                if not response.is_success:
                    said = response.read().decode(errors="replace").strip()[:300]
                    status = response.status_code
                    raise RefusedError(f"the server answered {status}: {said}", status)
                yield response
            finally:
                response.close()
        except RefusedError:
            raise
        except httpx2.TimeoutException as error:
            raise TimeoutError from error
        except (httpx2.HTTPError, ProgramError) as error:
            if os.strerror(errno.EMFILE) in str(error) and not isinstance(error, ProgramError):
                raise CaseError(
                    "perfsuite needs an open file for each caller, and has run out of them. "
                    "Raise `ulimit -Hn`, or lower the load."
                ) from error
            self.require_life("during a request", is_suspected=True)
            if isinstance(error, ProgramError):
                raise
            raise ProgramError(f"the server's stream is broken: {error}") from error

    def require_life(self, when: str, *, is_suspected: bool = False) -> None:
        """Raise ProgramError if the server has ended. One that is suspected gets time to end."""
        if (status := self._status(_DYING_SECONDS if is_suspected else 0)) is not None:
            how = f"exited with status {status}" if status >= 0 else f"died of signal {-status}"
            raise ProgramError(f"the server {how} {when}")

    def close(self) -> None:
        """Give the server time to end by itself, so that it can free what would outlive it."""
        deadline, family = time.monotonic() + _SHUTDOWN_SECONDS, self._family()
        self._process.terminate()
        self._status(_SHUTDOWN_SECONDS)
        # A shell that has started the server does not pass the signal on.
        for each in family:
            with contextlib.suppress(self._psutil.Error):
                each.terminate()
        while any(map(self._is_running, family)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def _family(self) -> list[Any]:
        try:
            first = self._psutil.Process(self._process.pid)
            return [first, *first.children(recursive=True)]
        except self._psutil.Error:
            return []

    def _is_running(self, process: Any) -> bool:
        try:
            return bool(process.is_running() and process.status() != self._psutil.STATUS_ZOMBIE)
        except self._psutil.Error:
            return False

    def _require_own_listener(self) -> None:
        for process in self._family():
            with contextlib.suppress(self._psutil.Error):
                if any(each.laddr.port == self._port for each in process.net_connections("tcp")):
                    return
        self.require_life("before it was ready")
        self.close()
        raise CaseError(
            "the server is not one of the processes that its `command` started, as under "
            "`docker run` or `sudo`. So it cannot be measured, suspended or ended. Run perfsuite "
            "inside the container, and have `command` start the server itself."
        )

    def _status(self, seconds: float) -> int | None:
        import subprocess

        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(seconds)
        return None


def _allow_many_connections() -> None:
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    with contextlib.suppress(ValueError, OSError):  # macOS has a lower limit than it tells.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
