"""Turns at a rate add up to one unbroken run. A simulated queue stands in for the callers."""

import heapq
import itertools
import math
import random
import threading
import time
from bisect import insort
from contextvars import ContextVar
from statistics import fmean, quantiles
from types import SimpleNamespace

import pytest

from perfsuite.verdict.queueing import capacity_below
from perfsuite.worker.drivers.arrivals import AtARate, Inputs, evenly
from perfsuite.worker.drivers.callers import Arrival, Flight, GaveUpError, Threads

RATE = 100


class Queue:
    """A flight on a clock of its own, whose `servers` take the calls in their order."""

    def __init__(self, durations, servers=1):
        self._durations, self._free, self._now = durations, [0.0] * servers, 0.0
        self.sent, self.ends = 0, []

    def now(self):
        return self._now

    def sleep_until(self, moment):
        self._now = max(self._now, moment)

    def send(self, arrival):
        arrival.done = max(self._now, heapq.heappop(self._free)) + next(self._durations)
        heapq.heappush(self._free, arrival.done)
        insort(self.ends, arrival.done)
        self.sent += 1

    def await_ends(self, count, seconds=math.inf):
        self.sleep_until(min(self.ends[count - 1], self._now + seconds))


def job_of(call=None):
    return SimpleNamespace(
        call=call,
        next_call=lambda: call,
        latest_input=str,
        synchronize=None,
        enter_thread=int,
        listener=ContextVar("listener"),
    )


def latencies(durations, servers, calls, enough, total=20_000):
    run = AtARate(RATE, map(random.Random(1).expovariate, itertools.repeat(1)))
    inputs, seconds = Inputs(job_of()), []
    while len(seconds) < total:
        sent = run.turn(Queue(durations, servers), inputs, calls, enough)
        seconds += [each.seconds for each in sent.counted]
    return seconds[:total]


def stalling(every=150, stall=0.5):
    return itertools.cycle([0.001] * (every - 1) + [stall])


@pytest.mark.parametrize("durations", [stalling, lambda: itertools.repeat(0.0095)])
def test_turns_that_end_at_idle_moments_are_exactly_one_run(durations):
    whole = latencies(durations(), 1, calls=20_000, enough=20_000)
    assert latencies(durations(), 1, calls=40, enough=10**6) == pytest.approx(whole, abs=1e-3)
    assert quantiles(whole, n=10)[-1] > 0.1


@pytest.mark.parametrize(("servers", "seconds"), [(1, 0.0095), (4, 0.036), (1000, 0.2)])
def test_a_backlog_lasts_where_turns_are_cut_with_calls_in_flight(servers, seconds):
    whole = latencies(itertools.repeat(seconds), servers, calls=20_000, enough=20_000)
    turns = latencies(itertools.repeat(seconds), servers, calls=40, enough=160)
    assert fmean(turns) == pytest.approx(fmean(whole), rel=0.1)
    assert quantiles(turns, n=100)[-1] == pytest.approx(quantiles(whole, n=100)[-1], rel=0.1)


def served(durations, servers=1):
    def run(calls):
        arrivals = (Arrival(None) for _ in range(calls))
        return [each.seconds for each in evenly(Queue(durations, servers), arrivals, RATE)]

    return capacity_below(RATE, run, 400, 1600)


def scattered(mean):
    chance = random.Random(0)
    return (chance.uniform(0.9, 1.1) * mean for _ in itertools.count())


@pytest.mark.parametrize("servers", [1, 8])
def test_a_queue_grows_at_105_percent_of_capacity_and_not_at_95(servers):
    assert served(scattered(0.0095 * servers), servers) is None
    assert served(scattered(0.0105 * servers), servers) == pytest.approx(RATE / 1.05, rel=0.02)


def test_stalls_are_a_growing_queue_only_if_they_are_never_worked_off():
    assert served(stalling(150, 1.0)) is None
    assert served(stalling(150, 2.0)) == pytest.approx(150 / 2.149, rel=0.3)


def test_a_queue_that_serves_the_latest_call_first_grows_too():
    def run(calls):
        """Every third call is served at once, and the others after the last has arrived."""
        return [
            0.03 if n % 3 == 0 else 0.02 * (calls - n) + (calls - n) / RATE for n in range(calls)
        ]

    assert capacity_below(RATE, run, 400, 1600) == pytest.approx(RATE / 3, rel=0.1)


def test_calls_that_are_longer_than_the_run_are_no_growing_queue():
    chance = random.Random(0)
    assert served((chance.uniform(0, 60) for _ in itertools.count()), servers=10**4) is None


def test_callers_start_as_they_are_needed():
    everyone = threading.Barrier(20, timeout=20)
    callers = Threads(job_of(), fewest=2, most=20)
    flight = Flight(callers, 20, lambda *_: None)
    arrivals = (Arrival(everyone.wait) for _ in range(20))
    assert len(callers.run(lambda: evenly(flight, arrivals, 1000))) == len(flight.ends) == 20


def test_calls_that_fall_hopelessly_behind_are_given_up():
    callers = Threads(job_of(), fewest=1, most=1)
    flight = Flight(callers, 1000, lambda *_: None, patience=0.02)
    arrivals = (Arrival(lambda: time.sleep(0.01)) for _ in range(1000))
    with pytest.raises(GaveUpError):
        callers.run(lambda: evenly(flight, arrivals, 10_000))
    assert len(flight.ends) < 100
