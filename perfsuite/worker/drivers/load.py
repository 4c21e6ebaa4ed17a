"""Calls that overlap: so many at a time, or arriving at a rate. Each window ends with none left."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from time import perf_counter
from typing import Any

from perfsuite.worker import clock
from perfsuite.worker.drivers.streaming import FIRST, PER_TOKEN

METRICS: Sequence[Mapping[str, Any]] = tuple(
    {"name": f"latency_p{rank}", "unit": "s", "better": "lower", "gate": "request"}
    for rank in (90, 95, 99)
)

# A call that could start only this long after it was due ends the window. Seconds, and windows.
_GIVE_UP = 10.0, 4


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


class _Window:
    """Its requests, and what has gone wrong with them."""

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
        """Each request, with the seconds until it is due."""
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
    """They live as long as the worker, so that no window pays for starting them."""

    def __init__(self, count: int, job: Any) -> None:
        from queue import SimpleQueue

        self._job = job
        self._waiting: SimpleQueue[tuple[_Window, _Request]] = SimpleQueue()
        self._finished: SimpleQueue[None] = SimpleQueue()
        for _ in range(count):
            threading.Thread(target=self._serve, daemon=True).start()
        for _ in range(count):
            self._finished.get()

    def run(self, window: _Window, *, is_paced: bool) -> None:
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
        """Only the last wakes the main thread, which would otherwise compete for the GIL."""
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

    def _make(self, window: _Window, request: _Request) -> None:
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

    def run(self, window: _Window, *, is_paced: bool) -> None:
        self._loop.run_until_complete(self._run(window, is_paced))

    async def _run(self, window: _Window, is_paced: bool) -> None:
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

    async def _make(self, window: _Window, request: _Request) -> None:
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


class Load:
    def __init__(self, job: Any, look: clock.Look | None, callers: int, seed: int) -> None:
        self._job, self._look = job, look
        self._chance = random.Random(seed)
        loop = job.event_loop()
        self._callers = _Tasks(callers, loop) if loop else _Threads(callers, job)

    def window(self, calls: int, rate: float | None) -> dict[str, Any]:
        start = perf_counter()
        requests = [_Request(self._job.next_call(), self._job.latest_input()) for _ in range(calls)]
        window = self._run(requests, rate, self._chance)
        sample = _summary(window)
        if self._look and window.held:
            self._look(window.held, calls, sample["wall"])
        return sample | {"spent": (perf_counter() - start) / calls}

    def idle_window(self, calls: int, rate: float | None) -> dict[str, Any]:
        """Of calls that do nothing, which shows what the driver itself takes."""
        requests = [_Request(_Nothing()) for _ in range(calls)]
        return _summary(self._run(requests, rate, random.Random(0)))

    def _run(self, requests: list[_Request], rate: float | None, chance: random.Random) -> _Window:
        gaps = (chance.expovariate(rate) for _ in requests) if rate else None
        window = _Window(requests, list(accumulate(gaps)) if gaps else None, self._job.listener)
        self._callers.run(window, is_paced=bool(rate))
        if window.error:
            raise window.error
        return window


def _summary(window: _Window) -> dict[str, Any]:
    """`stretch` is how much longer its calls took to end than to arrive."""
    made = [(each.due or 0, each.done, each) for each in window.requests if each.done]
    ends = sorted(done for _, done, _ in made) or [perf_counter()]
    streams = [(due, each.first, done, each.tokens) for due, done, each in made if each.first]
    parts = {
        FIRST: [first - due for due, first, _, _ in streams],
        PER_TOKEN: [(done - first) / (n - 1) for _, first, done, n in streams if n > 1],
    }
    arriving = made[-1][0] - made[0][0] if made else 0
    return _times([done - due for due, done, _ in made] or [ends[0] - window.start]) | {
        "names": [each.name for _, _, each in made if each.name],
        "period": (ends[-1] - window.start) / len(ends),
        "stretch": (ends[-1] - ends[0]) / arriving if arriving > 0 else 1,
        "gave_up": window.has_ended,
        "parts": {name: _times(seconds) for name, seconds in parts.items() if seconds},
    }


def _times(seconds: list[float]) -> dict[str, Any]:
    return {"wall": sorted(seconds)[len(seconds) // 2], "each": seconds}
