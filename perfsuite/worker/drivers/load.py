"""Calls that overlap: so many at a time, or arriving at a rate. Each window ends with none left."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from time import perf_counter
from typing import TYPE_CHECKING, Any

from perfsuite.worker.drivers.batched import Calls
from perfsuite.worker.drivers.each_call import by_part, parts_of_stream
from perfsuite.worker.messages import Message, Timing
from perfsuite.worker.protocol import Activity, doing

if TYPE_CHECKING:
    from perfsuite.job import Job

# A call that could start only this long after it was due ends the window. Seconds, and windows.
_GIVE_UP = 10.0, 4


@dataclass(frozen=True)
class Window(Message):
    timing: Timing  # whose `wall` is the median call's
    stretch: float  # how many times longer its calls took to end than to arrive
    gave_up: bool


@dataclass
class _Request:
    call: Any
    name: str = ""
    due: float | None = None  # without a rate, when it starts
    first: float | None = None
    done: float | None = None
    tokens: int = 0

    def arrived(self, count: int) -> None:
        if count and not self.tokens:
            self.first = perf_counter()
        self.tokens += count

    def timing(self) -> Timing:
        """Time the call from when it was due, so that its wait in the queue counts."""
        assert self.due is not None
        assert self.done is not None
        whole = Timing(self.done - self.due)
        if self.first is None:
            return whole
        parts = parts_of_stream(whole, Timing(self.first - self.due), self.tokens)
        return replace(whole, parts=parts)


class _OpenWindow:
    """A window in progress: its requests, and what has gone wrong with them."""

    def __init__(
        self, requests: list[_Request], offsets: list[float] | None, listener: Any
    ) -> None:
        self.requests, self._offsets, self._listener = requests, offsets, listener
        self._patience = _GIVE_UP[0] + _GIVE_UP[1] * (offsets[-1] if offsets else 0)
        self.held: list[object] = []  # the last request's result
        self.error: BaseException | None = None
        self.has_ended = False
        self.start = 0.0

    def arrivals(self) -> Iterator[tuple[_Request, float]]:
        """Yield each request, with the seconds until it is due."""
        for request, offset in zip(self.requests, self._offsets or (), strict=False):
            if self.has_ended:
                return
            request.due = self.start + offset
            yield request, request.due - perf_counter()

    def begin(self, request: _Request) -> bool:
        now = perf_counter()
        request.due = now if request.due is None else request.due
        self.has_ended |= now - request.due > self._patience
        self._listener.set(request.arrived)
        return not self.has_ended

    def end(self, request: _Request, result: object) -> None:
        request.done = perf_counter()
        if request is self.requests[-1]:
            self.held.append(result)

    def fail(self, error: BaseException) -> None:
        self.error, self.has_ended = self.error or error, True


class _Threads:
    """Calling threads that live as long as the worker, so that no window pays to start them."""

    def __init__(self, count: int, job: Job) -> None:
        from queue import SimpleQueue

        self._job = job
        self._waiting: SimpleQueue[tuple[_OpenWindow, _Request]] = SimpleQueue()
        self._finished: SimpleQueue[None] = SimpleQueue()
        for _ in range(count):
            threading.Thread(target=self._serve, daemon=True).start()
        for _ in range(count):
            self._finished.get()

    def run(self, window: _OpenWindow, *, is_paced: bool) -> None:
        self._synchronize = self._job.synchronize
        self._left, self._counting = len(window.requests), threading.Lock()
        window.start, sent = perf_counter(), 0
        for request, wait in window.arrivals() if is_paced else ((r, 0) for r in window.requests):
            if wait > 0:
                time.sleep(wait)
            self._waiting.put((window, request))
            sent += 1
        self._count_off(len(window.requests) - sent)
        self._finished.get()

    def _count_off(self, requests: int) -> None:
        """Count ended requests. Only the last wakes the main thread, a rival for the GIL."""
        with self._counting:
            self._left -= requests
            if requests and not self._left:
                self._finished.put(None)

    def _serve(self) -> None:
        self._job.enter_thread()
        self._finished.put(None)
        while True:
            self._make(*self._waiting.get())
            self._count_off(1)

    def _make(self, window: _OpenWindow, request: _Request) -> None:
        try:
            if window.begin(request):
                result = request.call()
                if self._synchronize:
                    self._synchronize()
                window.end(request, result)
        except BaseException as error:  # the main thread raises it
            window.fail(error)


class _Tasks:
    def __init__(self, count: int, loop: Any) -> None:
        self._count, self._loop = count, loop

    def run(self, window: _OpenWindow, *, is_paced: bool) -> None:
        self._loop.run_until_complete(self._run(window, is_paced))

    async def _run(self, window: _OpenWindow, is_paced: bool) -> None:
        import asyncio

        slots, waiting = asyncio.Semaphore(self._count), iter(window.requests)

        async def take_in_turn() -> None:
            for request in waiting:
                await self._make(window, request)

        async def when_free(request: _Request) -> None:
            async with slots:
                await self._make(window, request)

        window.start = perf_counter()
        tasks = [asyncio.create_task(take_in_turn()) for _ in range(0 if is_paced else self._count)]
        for request, wait in window.arrivals():
            await asyncio.sleep(max(0, wait))
            tasks.append(asyncio.create_task(when_free(request)))
        await asyncio.gather(*tasks)

    async def _make(self, window: _OpenWindow, request: _Request) -> None:
        try:
            if window.begin(request):
                window.end(request, await request.call.as_task())
        except BaseException as error:  # it is raised once the others have ended
            window.fail(error)


class _Nothing:
    def __call__(self) -> None:
        pass

    async def as_task(self) -> None:
        pass


class OverlappingCalls(Calls):
    """The worker's half of the load driver. `start` must come before any window."""

    def start(self, callers: int, seed: int) -> None:
        self._chance = random.Random(seed)
        loop = self.job.event_loop()
        self._callers = _Tasks(callers, loop) if loop else _Threads(callers, self.job)

    @doing(Activity("a window of calls", uses_own_inputs=True))
    def window(self, calls: int, rate: float | None) -> Window:
        with self.job.around_calls(calls):
            return self._window(calls, rate)

    def idle_window(self, calls: int, rate: float | None) -> Window:
        """Make calls that do nothing, which shows what the driver itself takes."""
        requests = [_Request(_Nothing()) for _ in range(calls)]
        return _summary(self._run(requests, rate, random.Random(0)))

    def _window(self, calls: int, rate: float | None) -> Window:
        start = perf_counter()
        requests = [_Request(self.job.next_call(), self.job.latest_input()) for _ in range(calls)]
        ended = self._run(requests, rate, self._chance)
        window = _summary(ended)
        if ended.held:
            self.look(ended.held, calls, window.timing.wall)
        spent = (perf_counter() - start) / calls
        return replace(window, timing=replace(window.timing, spent=spent))

    def _run(
        self, requests: list[_Request], rate: float | None, chance: random.Random
    ) -> _OpenWindow:
        gaps = (chance.expovariate(rate) for _ in requests) if rate else None
        window = _OpenWindow(requests, list(accumulate(gaps)) if gaps else None, self.job.listener)
        self._callers.run(window, is_paced=bool(rate))
        if window.error:
            raise window.error
        return window


def _summary(window: _OpenWindow) -> Window:
    made = [each for each in window.requests if each.done]
    ends = sorted(each.done or 0 for each in made) or [perf_counter()]
    calls = [each.timing() for each in made] or [Timing(ends[0] - window.start)]
    arriving = (made[-1].due or 0) - (made[0].due or 0) if made else 0
    timing = replace(
        _median(calls),
        parts={name: _median(found) for name, found in by_part(calls).items()},
        inputs=[each.name for each in made if each.name],
        period=(ends[-1] - window.start) / len(ends),
    )
    return Window(timing, (ends[-1] - ends[0]) / arriving if arriving > 0 else 1, window.has_ended)


def _median(calls: Sequence[Timing]) -> Timing:
    seconds = [each.wall for each in calls]
    return Timing(sorted(seconds)[len(seconds) // 2], call_seconds=seconds)
