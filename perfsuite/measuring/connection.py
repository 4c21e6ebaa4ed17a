"""The parent's end of a worker."""

import contextlib
import json
import os
import random
import select
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import perfsuite.worker
from perfsuite.base.cache import Emit
from perfsuite.base.units import SECONDS, format_quantity
from perfsuite.environments.environment import Environment
from perfsuite.errors import CaseError, EngineUnavailableError, NotMeasuredError, OutOfMemoryError
from perfsuite.host.process import FLOOD_BYTES, Child, GuardedProcess, Spawned, describe_exit
from perfsuite.worker import protocol
from perfsuite.worker.messages import Event, Failure, Message, Reply, Request

_BOOT = Path(perfsuite.worker.__file__).with_name("boot.py")
# A forked child can keep the pipe open after the worker has died, so look at the worker itself.
_LIVENESS_SECONDS = 1.0
_ERRORS = {kind.perfsuite_category: kind for kind in (EngineUnavailableError, NotMeasuredError)}

P = ParamSpec("P")
R = TypeVar("R")
# Takes a scratch folder, and the pipes from which a worker reads requests and to which it replies.
Start = Callable[[Path, int, int], Child]


def spawn(environment: Environment, scratch: Path, requests: int, replies: int) -> Child:
    own = {"requests": requests, "replies": replies, "scratch": str(scratch)}
    own["spawned"] = time.monotonic()
    # The lengths of paths and variables shift memory layout, and so speed. Left fixed, that
    # would favour one side of a comparison in every launch.
    padding = "x" * random.SystemRandom().randrange(4096)
    return Spawned(
        [environment.python, str(_BOOT), json.dumps({**environment.worker_config, **own})],
        cwd=environment.root,
        env={**environment.variables, "PERFSUITE_PADDING": padding},
        pass_fds=(requests, replies),
    )


class Worker:
    """A worker process, of which one request at a time is asked.

    A request names a method of a class in `perfsuite.worker`, and gives that method's arguments.
    Whatever goes wrong, a crash or a hang included, is raised as a CaseError.
    """

    def __init__(self, start: Start, *, timeout: float, emit: Emit) -> None:
        self._timeout = timeout
        self._emit = emit
        self._buffer = bytearray()
        self._activity = ""
        self.alive = True
        their_requests, requests = os.pipe()
        replies, their_replies = os.pipe()
        self._requests = os.fdopen(requests, "wb")
        self._replies = os.fdopen(replies, "rb", buffering=0)
        try:
            self.process = GuardedProcess(lambda at: start(at, their_requests, their_replies))
        except BaseException:
            self._close_pipes()
            raise
        finally:
            os.close(their_requests)
            os.close(their_replies)
        self._poller = select.poll()
        self._poller.register(self._replies, select.POLLIN)

    @property
    def is_running(self) -> bool:
        return self.alive and self.process.wait(0) is None

    def ask(self, method: Callable[Concatenate[Any, P], R], *args: P.args, **named: P.kwargs) -> R:
        return self.start(method, *args, **named)()

    def start(
        self, method: Callable[Concatenate[Any, P], R], *args: P.args, **named: P.kwargs
    ) -> Callable[[], R]:
        """Wake the worker with a request, and return a function that waits for the reply."""
        if not self.alive:
            raise CaseError("the worker has ended")
        self._activity = protocol.activity_of(method).words
        request = Request(f"{method.__module__}:{method.__qualname__}", args, named)
        self.process.printed = 0
        self.process.signal_group(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # `receive` reports how it died.
            self._requests.write(protocol.encode(request))
            self._requests.flush()
        return self.receive

    def receive(self) -> Any:
        """Sleep until the reply comes. Time spent waiting for a cache lock does not count."""
        remaining = self._timeout
        paused = False
        while True:
            start = time.monotonic()
            match self._next_message(float("inf") if paused else remaining):
                case Reply(value):
                    return value
                case Failure(text, "exception"):
                    raise self._failure(text)
                case Failure(text, category):
                    raise _error(text, _ERRORS.get(category))
                case Event(kind, text):
                    remaining -= 0 if paused else time.monotonic() - start
                    paused = kind == "waiting"
                    self._emit(kind, text)

    def suspend(self) -> None:
        """Stop the whole group until the next request: idle thread pools spin."""
        self.process.signal_group(signal.SIGSTOP)

    def close(self) -> None:
        self.alive = False
        self.process.close()
        self._close_pipes()

    def _close_pipes(self) -> None:
        self._replies.close()
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()

    def _next_message(self, timeout: float) -> Message:
        deadline = time.monotonic() + timeout
        complete = b"\n" in self._buffer
        while not complete:
            wait = max(0, min(_LIVENESS_SECONDS, deadline - time.monotonic()))
            if self._poller.poll(wait * 1000):
                chunk = os.read(self._replies.fileno(), 1 << 16)
                if not chunk:
                    raise self._died()
                self._buffer += chunk
                complete = b"\n" in chunk
            elif self.process.wait(0) is not None:
                raise self._died()
            elif time.monotonic() >= deadline:
                raise self._timed_out()
        line, _, self._buffer = self._buffer.partition(b"\n")
        try:
            return protocol.decode(bytes(line))
        except ValueError as error:
            raise self._failure(f"something wrote to the worker's pipe: {error}") from None

    def _died(self) -> CaseError:
        status = self.process.wait(_LIVENESS_SECONDS * 5)
        if self.process.flooded:
            how = f"was stopped for flooding its output with over {FLOOD_BYTES // 2**20} MiB"
        else:
            how = "closed its pipe" if status is None else describe_exit(status)
        return self._failure(f"during {self._activity}, the worker {how}")

    def _timed_out(self) -> CaseError:
        # The worker's fault handler prints where it hangs, even inside native code.
        self.process.signal_group(signal.SIGUSR1)
        self.process.wait(_LIVENESS_SECONDS)
        limit = format_quantity(self._timeout, SECONDS)
        return self._failure(
            f"{self._activity} timed out after {limit}. If it needs longer, raise `timeout`."
        )

    def _failure(self, message: str) -> CaseError:
        self.close()  # also collects the rest of the output
        return _error(self.process.with_last_output(message))


def _error(text: str, kind: type[CaseError] | None = None) -> CaseError:
    """Make the error. Out of memory is told by its words, as libraries share no type for it."""
    return (kind or (OutOfMemoryError if "out of memory" in text else CaseError))(text)
