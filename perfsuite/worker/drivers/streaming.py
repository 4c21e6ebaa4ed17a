"""One call after another, each timed to its first token as well as to its end."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter, thread_time
from typing import Any, NamedTuple

from perfsuite.worker import clock
from perfsuite.worker.drivers.sequential import Sequential
from perfsuite.worker.shared_core import seconds_queued

FIRST, PER_TOKEN, RATE = "time_to_first_token", "time_per_token", "tokens_per_second"
# Under the floors a figure is mostly noise, as where a stream opens with an empty chunk, or
# comes in one burst. A slowdown that matters then shows in the latency.
METRICS: Sequence[Mapping[str, Any]] = (
    {"name": FIRST, "unit": "s", "better": "lower", "floor": 1e-3},
    {"name": PER_TOKEN, "unit": "s", "better": "lower", "floor": 1e-4},
    {"name": RATE, "unit": "1/s", "better": "higher", "gate": "never"},
)

Sample = dict[str, Any]


class _Clocks(NamedTuple):
    wall: float
    cpu: float
    queued: float


class _Stream:
    """Of one call."""

    def __init__(self, synchronize: Callable[[], None] | None, shares_core: bool) -> None:
        self._synchronize, self._shares_core = synchronize, shares_core
        self.tokens = 0

    def around(self, call: Callable[[], object]) -> Callable[[], object]:
        def stamped() -> object:
            self._start = self._read()
            return call()

        return stamped

    def arrived(self, count: int) -> None:
        if count and not self.tokens:
            if self._synchronize:
                self._synchronize()
            self._first = self._read()
        self.tokens += count

    def parts(self, whole: Sample) -> dict[str, Sample]:
        """By the same clocks as the `whole` call."""
        if not self.tokens:
            return {}
        wall, cpu, queued = (b - a for a, b in zip(self._start, self._first, strict=True))
        has_cpu = whole["cpu"] is not None
        if self._shares_core:
            wall = cpu if has_cpu else max(cpu, wall - queued)
        parts = {FIRST: {"wall": wall, "cpu": cpu if has_cpu else None}}
        if later := self.tokens - 1:
            parts[PER_TOKEN] = {
                "wall": max(0, whole["wall"] - wall) / later,
                "cpu": max(0, whole["cpu"] - cpu) / later if has_cpu else None,
            }
        return parts

    def _read(self) -> _Clocks:
        return _Clocks(perf_counter(), thread_time(), seconds_queued() if self._shares_core else 0)


class Streaming(Sequential):
    """Times each call by itself. Where the first shows no need, the rest are timed in batches."""

    def __init__(
        self, job: Any, call: Callable[[], object], look: clock.Look | None, *, tells_each: bool
    ) -> None:
        """With `tells_each`, a sample has the time of each of its calls."""
        super().__init__(job, call, look)
        self._tells_each, self._reads_waits = tells_each, False
        self._is_plain = False if tells_each or job.varies else None

    def sample(
        self, calls: int, count: int, *, with_cpu: bool, look_at_all: bool, shares_core: bool
    ) -> list[Any]:
        if self._is_plain:
            return super().sample(
                calls, count, with_cpu=with_cpu, look_at_all=look_at_all, shares_core=shares_core
            )
        # Reading a pool's waits takes longer than a call that is short enough to be batched.
        self._reads_waits = with_cpu and calls == 1
        samples = [self._batch(calls, f, shares_core) for f in self._begin(count, look_at_all)]
        if self._is_plain is None:
            self._is_plain = not samples[0]["parts"]
        return samples if with_cpu else [each | {"alone": False, "queued": 0} for each in samples]

    def _next_call(self) -> Callable[[], object]:
        return self._job.next_call()  # type: ignore[no-any-return]

    def _batch(self, calls: int, look: clock.Look | None, shares_core: bool) -> Sample:
        def look_at_last(held: list[object], _: int, seconds: float) -> None:
            if look:
                look(held, calls, seconds)

        start = perf_counter()
        turns = [self._one(f, shares_core) for f in [*[None] * (calls - 1), look_at_last]]
        parts = {
            name: _mean(found)
            for name in (FIRST, PER_TOKEN)
            if (found := [each["parts"][name] for each in turns if name in each["parts"]])
        }
        return _mean(turns) | {
            "alone": all(each["alone"] for each in turns),
            "queued": sum(each["queued"] for each in turns) / calls,
            "parts": parts,
            "spent": None if shares_core else (perf_counter() - start) / calls,
            "names": (names := [each["name"] for each in turns if each["name"]]),
            "each": [each["wall"] for each in turns] if names or self._tells_each else [],
        }

    def _one(self, look: clock.Look | None, shares_core: bool) -> Sample:
        self._has_pool &= self._reads_waits
        stream = _Stream(self._synchronize, shares_core)
        call = stream.around(self._next_call())
        before = self._job.listener.set(stream.arrived)
        try:
            whole = self._turn(call, 1, look, shares_core)
        finally:
            self._job.listener.reset(before)
        return whole | {"parts": stream.parts(whole), "name": self._job.latest_input()}


def _mean(samples: Sequence[Sample]) -> Sample:
    times = {name: [each[name] for each in samples] for name in ("wall", "cpu")}
    return {name: None if None in each else sum(each) / len(each) for name, each in times.items()}


def figures(parts: Mapping[str, list[float]]) -> dict[str, list[float]]:
    """Of one launch's samples of each part."""
    rates = [1 / seconds for seconds in parts.get(PER_TOKEN, ()) if seconds]
    return {**parts, RATE: rates} if rates else dict(parts)
