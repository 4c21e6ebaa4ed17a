"""Calls are made one after another, and the clock is read once for a batch of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from perfsuite.sdk.metric import CPU_TIME, Metric
from perfsuite.worker import clock
from perfsuite.worker.messages import Timing, Turn
from perfsuite.worker.protocol import A_TIMED_CALL, doing

if TYPE_CHECKING:
    from perfsuite.worker.server import Server

FIRST_CALL = Metric("first_call", "s", better="lower", gate="request")
STARTUP = Metric(
    "startup",
    "s",
    better="lower",
    threshold_key="startup_threshold",
    least_change=0.1,
    may_be_unknown=True,  # Earlier releases did not store it.
    follows="latency",
    includes_load=True,
)
# This sums the first call of each size, apart from the very first, which is part of `startup`.
CYCLE_STARTUP = replace(STARTUP, name="cycle_startup", includes_load=False, only_with="cycle")


class Calls:
    """The base of the worker's half of every driver."""

    metrics: ClassVar[tuple[Metric, ...]] = ()

    def __init__(self, server: Server) -> None:
        self.job, self.look = server.job, server.watch.look
        self._has_pool = False  # in its latest timing

    def each_timing(
        self, turn: Turn, time: Callable[[Turn, clock.Look | None], Timing]
    ) -> list[Timing]:
        """Take a turn's timings with `time`, while the probes watch."""
        self.synchronize = self.job.synchronize  # The engine may search for its device to answer.
        looks = [self.look if turn.looks_at_all else None] * (turn.timings - 1) + [self.look]
        with self.job.around_calls(turn.calls * turn.timings):
            return [time(turn, look) for look in looks]

    def time_with_cpu(
        self, call: Callable[[], object], turn: Turn, look: clock.Look | None, *, reads_waits: bool
    ) -> Timing:
        timing = clock.time_turn(
            call,
            self.synchronize,
            calls=turn.calls,
            look=look,
            shares_core=turn.shares_core,
            has_pool=self._has_pool and reads_waits and not turn.shares_core,
        )
        self._has_pool = not timing.is_single_threaded
        return timing


class Batches(Calls):
    metrics = (
        Metric("latency", "s", better="lower"),
        Metric("throughput", "1/s", better="higher", needs_long_launch=True),
        CPU_TIME,
        STARTUP,
        CYCLE_STARTUP,
        FIRST_CALL,
        Metric("gflops", "GFLOP/s", better="higher", gate="never"),
    )

    @doing(A_TIMED_CALL)
    def take(self, turn: Turn) -> list[Timing]:
        return self.each_timing(turn, self._batch)

    def _batch(self, turn: Turn, look: clock.Look | None) -> Timing:
        return self.time_with_cpu(self.job.call, turn, look, reads_waits=turn.is_paired)
