"""The threads or tasks that make overlapping calls, and the account of the calls in flight."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from perfsuite.job import Job

T = TypeVar("T")

_HOPELESS_CALLS = 8  # So many must have outlasted the patience, as one may simply be slow.


class GaveUpError(Exception):
    """The calls have fallen so far behind that it is no use to wait for the rest."""


@dataclass(slots=True)
class Arrival:
    call: Any  # It is let go when it ends, as it holds its inputs.
    name: str = ""
    due: float | None = None  # Without a rate, this is when it starts.
    is_stand_in: bool = False
    first: float | None = None  # when its first token came
    done: float = math.inf
    tokens: int = 0

    def arrived(self, count: int) -> None:
        if count and not self.tokens:
            self.first = perf_counter()
        self.tokens += count

    @property
    def seconds(self) -> float:
        """Time the call from when it was due, so that its wait in a queue counts."""
        assert self.due is not None
        return self.done - self.due


class Flight:
    """The calls that one thread sends and the callers end, from an idle moment to the next.

    The sender's methods raise whatever a call has raised. A caller wakes the sender only with
    the end that it waits for, because the sender is a rival for the GIL.
    """

    def __init__(
        self,
        callers: Threads | Tasks,
        room: int,
        keep: Callable[[Arrival, object], None],
        patience: float = math.inf,
        bears_failures: bool = False,
    ) -> None:
        """Let `room` calls be in flight, and show `keep` each one's result in its own caller."""
        self._callers, self._room, self._keep, self._patience = callers, room, keep, patience
        self._changed = threading.Condition()
        self._awaited = self._hopeless = 0
        self.error: BaseException | None = None
        self._bears_failures = bears_failures
        self.failure: str | None = None  # of a call, if it bears them
        self.sent = 0
        self.ends: list[float] = []  # in order

    def now(self) -> float:
        return perf_counter()

    def sleep_until(self, moment: float) -> None:
        if (seconds := moment - perf_counter()) > 0:
            time.sleep(seconds)

    def send(self, arrival: Arrival) -> None:
        self.await_ends(self.sent + 1 - self._room)
        self.sent += 1
        self._callers.take(self, arrival)

    def await_ends(self, count: int, seconds: float | None = None) -> None:
        if len(self.ends) < count:
            with self._changed:
                self._awaited = count
                self._changed.wait_for(lambda: self.error or len(self.ends) >= count, seconds)
        if self.error:
            raise self.error

    def begin(self, arrival: Arrival, listener: Any) -> bool:
        """Say whether the call is still wanted."""
        listener.set(arrival.arrived)
        if arrival.due is None:
            arrival.due = perf_counter()
        return not self.error

    def end(self, arrival: Arrival, result: object, error: BaseException | None = None) -> None:
        arrival.done = perf_counter()
        # A stand-in reuses a sample, which the first call to get it may have used up.
        if arrival.is_stand_in and arrival.name:
            error = None
        try:
            if not error:
                self._keep(arrival, result)
            elif self._bears_failures:
                self.failure, error = self.failure or f"{type(error).__name__}: {error}", None
        except Exception as failure:
            error = failure
        arrival.call = None
        with self._changed:
            self.ends.append(max(arrival.done, self.ends[-1]) if self.ends else arrival.done)
            self._hopeless += arrival.seconds > self._patience
            if self._hopeless >= _HOPELESS_CALLS:
                error = error or GaveUpError()
            self.error = self.error or error
            if self.error or len(self.ends) == self._awaited:
                self._changed.notify()


class Threads:
    """Calling threads. They live as long as the worker, and more start when all are busy."""

    def __init__(self, job: Job, fewest: int, most: int) -> None:
        from queue import SimpleQueue

        self._job, self._count, self._most = job, 0, most
        self._waiting: SimpleQueue[tuple[Flight, Arrival]] = SimpleQueue()
        while self._count < fewest:
            self._add()

    def run(self, send: Callable[[], T]) -> T:
        self._synchronize = self._job.synchronize
        return send()

    def take(self, flight: Flight, arrival: Arrival) -> None:
        self._waiting.put((flight, arrival))
        # One is kept spare, so that a call does not wait for its thread to start.
        if self._count < min(self._most, flight.sent - len(flight.ends) + 1):
            self._add()

    def _add(self) -> None:
        self._count += 1
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        self._job.enter_thread()
        while True:
            self._make(*self._waiting.get())

    def _make(self, flight: Flight, arrival: Arrival) -> None:
        if not flight.begin(arrival, self._job.listener):
            return
        try:
            result = arrival.call()
            if self._synchronize:
                self._synchronize()
        except BaseException as error:  # The sender raises it.
            flight.end(arrival, None, error)
        else:
            flight.end(arrival, result)


class Tasks:
    """Calling tasks, on the case's own event loop.

    The sender has a thread of its own. So it keeps time while a call blocks the loop, and more
    finely than the loop's timers, which round up to a millisecond.
    """

    def __init__(self, job: Job, most: int) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._job, self._loop, self._most = job, job.event_loop(), most
        self._sender = ThreadPoolExecutor(1)
        self._waiting: deque[tuple[Flight, Arrival]] = deque()
        self._tasks: set[Any] = set()  # The loop itself holds them only weakly.
        self._count = 0

    def run(self, send: Callable[[], T]) -> T:
        found: T = self._loop.run_until_complete(self._loop.run_in_executor(self._sender, send))
        return found

    def take(self, flight: Flight, arrival: Arrival) -> None:
        self._loop.call_soon_threadsafe(self._add, flight, arrival)

    def _add(self, flight: Flight, arrival: Arrival) -> None:
        self._waiting.append((flight, arrival))
        if self._count < self._most:
            self._count += 1
            self._tasks.add(task := self._loop.create_task(self._serve()))
            task.add_done_callback(self._tasks.discard)

    async def _serve(self) -> None:
        while self._waiting:
            await self._make(*self._waiting.popleft())
        self._count -= 1

    async def _make(self, flight: Flight, arrival: Arrival) -> None:
        if not flight.begin(arrival, self._job.listener):
            return
        try:
            result = await arrival.call.as_task()
        except BaseException as error:  # The sender raises it.
            flight.end(arrival, None, error)
        else:
            flight.end(arrival, result)
