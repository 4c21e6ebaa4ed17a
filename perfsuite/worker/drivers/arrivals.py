"""When calls arrive and with which inputs, so that a side's turns add up to one unbroken run."""

from __future__ import annotations

import random
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from time import thread_time
from typing import TYPE_CHECKING

from perfsuite.worker.drivers.callers import Arrival, Flight
from perfsuite.worker.probes.growth import bytes_kept

if TYPE_CHECKING:
    from perfsuite.job import Job

# Inputs are made ready until they pass this size, which stays well below `memory_floor`.
_BYTES_AHEAD = 2**19
_MOST_SPARES = 16


def random_gaps(seed: int) -> Iterator[float]:
    """Give the times between Poisson arrivals, as multiples of their mean."""
    return map(random.Random(seed).expovariate, repeat(1))


class Inputs:
    """The calls to come. Small inputs are read before a turn, and large ones just in time."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._ready: deque[Arrival] = deque()
        self._spares = deque([(job.call, job.latest_input())], 1)
        self.ahead = 1  # how many may wait for a caller
        self.seconds = 0.0  # of CPU time, spent on reading them during turns

    def fill(self, calls: int) -> None:
        before = sum(bytes_kept())
        while len(self._ready) < calls:
            # Reading the memory is slow beside a small input, so it is read at each doubling.
            for _ in range(min(len(self._ready) or 1, calls - len(self._ready))):
                self._ready.append(self._read())
            if sum(bytes_kept()) - before > _BYTES_AHEAD:
                break
        self.ahead = len(self._ready)
        self._spares = deque(self._spares, min(self.ahead, _MOST_SPARES))

    def read_next(self) -> float:
        """Have the next one ready, and return the seconds that this took."""
        if self._ready:
            return 0
        start = thread_time()
        self._ready.append(self._read())
        self.seconds += (seconds := thread_time() - start)
        return seconds

    def take(self) -> Arrival:
        self.read_next()
        return self._ready.popleft()

    def keep_as_spare(self, ended: Arrival) -> None:
        if not ended.is_stand_in:
            self._spares.append((ended.call, ended.name))

    def stand_in(self) -> Arrival:
        """Repeat a recent call, which leaves both sides at the same place in their inputs."""
        self._spares.rotate()
        call, name = self._spares[0]
        return Arrival(call, name, is_stand_in=True)

    def _read(self) -> Arrival:
        return Arrival(self._job.next_call(), self._job.latest_input())


@dataclass(frozen=True)
class Sent:
    """A turn's calls, which have all ended."""

    counted: list[Arrival]
    period: float  # the seconds for each of them, had the run gone on
    busy_seconds: float = 0  # in which any call was in flight


class AtARate:
    """One endless series of arrivals, which is cut into turns without changing what they meet.

    A turn ends where an arrival finds no call in flight, as nothing before that bears on what
    follows. If no such moment comes, it ends at the end of a call, which is never within a stall.
    Stand-ins then keep the last calls company, and restore their backlog for the next turn.
    """

    def __init__(self, rate: float, gaps: Iterator[float]) -> None:
        """`gaps` are the times between arrivals, as multiples of their mean."""
        self._period, self._gaps = 1 / rate, gaps
        self._next_in = next(gaps) * self._period
        self.backlog = 0  # the calls that were in flight where the latest turn was cut

    def turn(self, flight: Flight, inputs: Inputs, calls: int, enough: int) -> Sent:
        """Send `calls` calls or more. After `enough`, stop waiting for an idle moment."""
        start = previous = self._restore_backlog(flight, inputs)
        scheduled, idle = start + self._next_in, 0.0
        counted: list[Arrival] = []
        while True:
            # The time that we take to read an input is not held against its call.
            due = max(scheduled, previous + inputs.read_next())
            flight.sleep_until(due)
            ended = bisect_right(flight.ends, due)
            in_flight, latest_end = flight.sent - ended, flight.ends[ended - 1] if ended else start
            idle += 0 if in_flight else due - latest_end
            if len(counted) >= (enough if in_flight else calls) and latest_end >= previous:
                break
            counted.append(arrival := inputs.take())
            arrival.due = previous = due
            flight.send(arrival)
            scheduled += next(self._gaps) * self._period
        self.backlog, self._next_in = in_flight, due - latest_end
        for number in range(self.backlog):
            flight.sleep_until(due + number * self._period)
            flight.send(inputs.stand_in())
        flight.await_ends(flight.sent)
        return Sent(counted, self._period, due - start - idle)

    def _restore_backlog(self, flight: Flight, inputs: Inputs) -> float:
        """Return the moment from which the run goes on, which is again the end of a call."""
        if not self.backlog:
            return flight.now()
        for _ in range(self.backlog + 1):
            flight.send(inputs.stand_in())
            # Calls that all began at once would all have their whole work before them.
            flight.await_ends(1, self._period)
        flight.await_ends(1)
        return flight.ends[0]


def at_a_time(flight: Flight, inputs: Inputs, calls: int, callers: int) -> Sent:
    """Send calls to `callers` that are never idle, with stand-ins before and after them."""
    stand_ins, start = callers if callers > 1 else 0, flight.now()
    for _ in range(stand_ins):
        flight.send(inputs.stand_in())
    counted = []
    for _ in range(calls):
        counted.append(inputs.take())
        flight.send(counted[-1])
    for _ in range(stand_ins):
        flight.send(inputs.stand_in())
    flight.await_ends(flight.sent)
    ends = flight.ends if stand_ins else [start, *flight.ends]
    # Each of these misses one thing. The ends miss a stall that outlasts the turn, and the calls'
    # own times miss the stand-ins that an unfair lock has kept waiting all along.
    seconds = max(ends[calls] - ends[0], sum(each.seconds for each in counted) / callers)
    return Sent(counted, seconds / calls)


def evenly(flight: Flight, arrivals: Iterator[Arrival], rate: float) -> list[Arrival]:
    """Send the calls at equal distances, at which only a lack of capacity builds up a queue."""
    start, sent = flight.now(), []
    for number, arrival in enumerate(arrivals):
        arrival.due = due = start + number / rate
        flight.sleep_until(due)
        flight.send(arrival)
        sent.append(arrival)
    flight.await_ends(flight.sent)
    return sent
