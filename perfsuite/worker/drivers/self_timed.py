"""Each call says how long it took, so that what it does around its work is left out."""

from __future__ import annotations

from time import perf_counter

from perfsuite.worker import clock
from perfsuite.worker.drivers.batched import Calls
from perfsuite.worker.messages import Timing, Turn
from perfsuite.worker.protocol import A_TIMED_CALL, doing


class SelfTimedCalls(Calls):
    @doing(A_TIMED_CALL)
    def take(self, turn: Turn) -> list[Timing]:
        return self.each_timing(turn, self._call)

    def _call(self, _: Turn, look: clock.Look | None) -> Timing:
        start = perf_counter()
        held = [self.job.next_call()()]
        seconds, name = self.job.seconds_of(held[0]), self.job.latest_input()
        if look:
            look(held, 1, seconds)
        inputs = [name] if name else []
        return Timing(seconds, call_seconds=[seconds], inputs=inputs, spent=perf_counter() - start)
