"""The parent's end of a fork server, and of its forks."""

import contextlib
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import psutil

from perfsuite.base.cache import Emit
from perfsuite.environments.environment import log_event
from perfsuite.errors import CaseError
from perfsuite.measuring.connection import Start, Worker
from perfsuite.measuring.launching.forks.routes import Leg
from perfsuite.worker.probes.memory import status_bytes
from perfsuite.worker.server import Server

_POLL_SECONDS = 0.001


class ForkServer:
    """A worker that does one leg of imports, and is then only forked. It never loads a case."""

    def __init__(self, worker: Worker, leg: Leg, parent: "ForkServer | None") -> None:
        """Start the imports, and return at once so that two servers can work together."""
        self.worker = worker
        self.seconds: dict[str, float] = dict(parent.seconds) if parent else {}  # of each import
        self.forks = 0  # that have not been waited for
        self.size = -_anonymous_bytes(parent) if parent else 0  # that it shares with no other
        self.is_ready = False
        self._why_not: str | None = None
        self._await_reply = worker.start(Server.preload, leg)

    def await_imports(self) -> None:
        """Wait for the imports, as each side may. Raise CaseError if the server cannot serve."""
        if not (self.is_ready or self._why_not):
            try:
                reply = self._await_reply()
            except CaseError as error:
                reply = f"its fork server failed: {str(error).splitlines()[0]}"
            if isinstance(reply, str):
                self._why_not = reply
            else:
                self.seconds, self.is_ready = reply | self.seconds, True
                self.size += _anonymous_bytes(self)
        if self._why_not:
            raise CaseError(self._why_not)

    def fork(self, *, timeout: float, emit: Emit = log_event) -> Worker:
        start: Start = partial(_Fork, self)
        worker = Worker(start, timeout=timeout, emit=emit)
        try:
            worker.receive()
        except BaseException:
            worker.close()
            raise
        return worker


class _Fork:
    """A process that was forked from a server. Only that server can wait for it."""

    def __init__(self, server: ForkServer, scratch: Path, requests: int, replies: int) -> None:
        self._server = server
        self._status: int | None = None
        ours, theirs = os.pipe()
        self.output: IO[bytes] = os.fdopen(ours, "rb")
        try:
            pipes = [requests, replies, theirs]
            with self._asking() as worker:
                self.pid = worker.ask(Server.fork, os.getpid(), pipes, str(scratch))
        except BaseException:
            self.output.close()
            raise
        finally:
            os.close(theirs)
        server.forks += 1

    def release(self) -> None:
        """Do nothing, as a fork waits for its first request anyway."""

    def wait(self, timeout: float | None) -> int | None:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while self._status is None:
            self._status = self._changed(os.WEXITED)
            if self._status is not None:
                self._server.forks -= 1
            elif time.monotonic() >= deadline:
                break
            else:
                time.sleep(_POLL_SECONDS)
        return self._status

    def has_stopped(self) -> bool:
        if self._status is not None or not self._server.worker.alive:
            return True
        return self._changed(os.WSTOPPED | os.WEXITED | os.WNOWAIT) is not None

    def _changed(self, options: int) -> int | None:
        with contextlib.suppress(CaseError), self._asking() as worker:
            return worker.ask(Server.wait, self.pid, options)
        with contextlib.suppress(psutil.Error):  # it has outlived its server
            if psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE:
                return None
        return 1

    @contextlib.contextmanager
    def _asking(self) -> Iterator[Worker]:
        try:
            yield self._server.worker
        except BaseException:
            self._server.worker.close()  # or the next request would get this one's reply
            raise


def _anonymous_bytes(server: ForkServer) -> int:
    return status_bytes(server.worker.process.pid, b"RssAnon") or 0
