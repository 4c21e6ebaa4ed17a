"""Each call is timed by itself: to its first token, if it has one, and to its end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter, thread_time
from typing import NamedTuple

from perfsuite.sdk.metric import Metric
from perfsuite.worker import clock
from perfsuite.worker.drivers.batched import Calls
from perfsuite.worker.messages import Timing, Turn
from perfsuite.worker.protocol import A_TIMED_CALL, doing
from perfsuite.worker.run_queue import seconds_queued

# Under the floors a figure is mostly noise, as where a stream opens with an empty chunk, or
# comes in one burst. A slowdown that matters then shows in the latency.
FIRST_TOKEN = Metric(
    "time_to_first_token", "s", better="lower", floor=1e-3, follows="latency", is_of_tokens=True
)
PER_TOKEN = replace(FIRST_TOKEN, name="time_per_token", floor=1e-4)
TOKEN_RATE = Metric("tokens_per_second", "1/s", better="higher", gate="never")
OF_A_STREAM = (FIRST_TOKEN, PER_TOKEN, TOKEN_RATE)

# With this many calls, a launch has one or two that are past the rank, 99 times in 100.
TAILS = {
    rank: Metric(
        f"latency_p{rank}",
        "s",
        better="lower",
        gate="request",
        threshold_key="tail_threshold",
        fewest_calls=calls,
        follows="latency",
    )
    for rank, calls in ((90, 64), (95, 130), (99, 459))
}
# At a rate, throughput is fixed and a median hides rare slow calls, so this is what feels them.
MEAN_LATENCY = Metric(
    "latency_mean",
    "s",
    better="lower",
    threshold_key="tail_threshold",
    needs_long_launch=True,
    may_be_unknown=True,  # Earlier releases did not store it.
    follows="latency",
    only_with="rate",
)


def parts_of_stream(whole: Timing, first: Timing, tokens: int) -> dict[str, Timing]:
    """Split a call that gave `tokens` tokens at its first, which came after `first`."""
    parts = {FIRST_TOKEN.name: first}
    if later := tokens - 1:
        cpu = None if whole.cpu is None else max(0, whole.cpu - (first.cpu or 0)) / later
        parts[PER_TOKEN.name] = Timing(max(0, whole.wall - first.wall) / later, cpu)
    return parts


def by_part(calls: Sequence[Timing]) -> dict[str, list[Timing]]:
    names = dict.fromkeys(name for call in calls for name in call.parts)
    return {name: [call.parts[name] for call in calls if name in call.parts] for name in names}


class _Clocks(NamedTuple):
    wall: float
    cpu: float
    queued: float


class _Stream:
    """Notes when one call starts, and when its first token comes."""

    def __init__(self, synchronize: Callable[[], None] | None, shares_core: bool) -> None:
        self._synchronize, self._shares_core = synchronize, shares_core
        self._tokens = 0

    def around(self, call: Callable[[], object]) -> Callable[[], object]:
        def stamped() -> object:
            self._start = self._read()
            return call()

        return stamped

    def arrived(self, count: int) -> None:
        if count and not self._tokens:
            if self._synchronize:
                self._synchronize()
            self._first = self._read()
        self._tokens += count

    def parts(self, whole: Timing) -> dict[str, Timing]:
        """Split the call at its first token, by the same clocks as timed the `whole`."""
        if not self._tokens:
            return {}
        wall, cpu, queued = (b - a for a, b in zip(self._start, self._first, strict=True))
        has_cpu = whole.cpu is not None
        if self._shares_core:
            wall = cpu if has_cpu else max(cpu, wall - queued)
        return parts_of_stream(whole, Timing(wall, cpu if has_cpu else None), self._tokens)

    def _read(self) -> _Clocks:
        return _Clocks(perf_counter(), thread_time(), seconds_queued() if self._shares_core else 0)


class SingleCalls(Calls):
    metrics = (*TAILS.values(), MEAN_LATENCY, *OF_A_STREAM)

    @doing(A_TIMED_CALL)
    def take(self, turn: Turn) -> list[Timing]:
        return self.each_timing(turn, self._batch)

    def _batch(self, turn: Turn, look: clock.Look | None) -> Timing:
        def look_at_last(held: list[object], _: int, seconds: float) -> None:
            if look:
                look(held, turn.calls, seconds)

        # Reading a pool's waits takes longer than a call that is short enough to be batched.
        reads_waits, one = turn.is_paired and turn.calls == 1, replace(turn, calls=1)
        start, looks = perf_counter(), [*[None] * (turn.calls - 1), look_at_last]
        calls = [self._call(one, each, reads_waits) for each in looks]
        return replace(
            _mean(calls),
            used=sum(each.used or 0 for each in calls) / turn.calls,
            queued=sum(each.queued for each in calls) / turn.calls,
            parts={name: _mean(found) for name, found in by_part(calls).items()},
            call_seconds=[each.wall for each in calls],
            inputs=[name for each in calls for name in each.inputs if name],
            spent=None if turn.shares_core else (perf_counter() - start) / turn.calls,
            is_single_threaded=all(each.is_single_threaded for each in calls),
        )

    def _call(self, turn: Turn, look: clock.Look | None, reads_waits: bool) -> Timing:
        stream = _Stream(self.synchronize, turn.shares_core)
        call = stream.around(self.job.next_call())
        before = self.job.listener.set(stream.arrived)
        try:
            whole = self.time_with_cpu(call, turn, look, reads_waits=reads_waits)
        finally:
            self.job.listener.reset(before)
        return replace(whole, parts=stream.parts(whole), inputs=[self.job.latest_input()])


def _mean(calls: Sequence[Timing]) -> Timing:
    cpu = [each.cpu for each in calls if each.cpu is not None]
    wall = sum(each.wall for each in calls) / len(calls)
    return Timing(wall, sum(cpu) / len(cpu) if len(cpu) == len(calls) else None)
