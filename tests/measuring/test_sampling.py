import itertools
import math
import mmap
import random

import pytest

from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.results.records import MetricSamples
from perfsuite.verdict.budgets import broken_budgets
from perfsuite.verdict.drift import drift
from perfsuite.verdict.stopping import AtLeast, UntilPrecise
from perfsuite.worker.clock import time_turn
from perfsuite.worker.messages import Timing


class Machine:
    """A clock that moves only when it is called, by the next of `durations`."""

    def __init__(self, durations):
        self.now = 0.0
        self.calls = 0
        self.longest_request = 0.0
        self._durations = iter(durations)

    def call(self):
        self.calls += 1
        self.now += next(self._durations)

    def timer(self, calls, samples):
        start = self.now
        seconds = [
            time_turn(self.call, None, calls=calls, clock=lambda: self.now).wall
            for _ in range(samples)
        ]
        self.longest_request = max(self.longest_request, self.now - start)
        return list(map(Timing, seconds))

    def sampler(self, estimate):
        return Sampler([self.timer], [(Timing(estimate),)])


def times(rounds):
    return [turn.wall for (turn,) in rounds]


def test_warm_up_outlasts_a_slow_start():
    sampler = Machine(0.02 + 0.2 * 0.85**n for n in itertools.count()).sampler(0.2)
    assert sampler.warm_up(10)
    assert times(sampler.sample(AtLeast(5, 0.1)))[0] < 0.021


def test_warm_up_gives_up_on_latency_that_keeps_falling():
    machine = Machine(0.95**n for n in itertools.count())
    assert not machine.sampler(1).warm_up(5)
    assert machine.now < 8


def test_short_calls_are_batched_and_reported_per_call():
    sampler = Machine(itertools.repeat(2e-6)).sampler(1e-4)
    sampler.warm_up(10)
    assert sampler.calls in (250, 251)
    samples = times(sampler.sample(AtLeast(3, 0.01)))
    assert samples == pytest.approx([2e-6] * len(samples))
    assert len(samples) in (20, 21)


def test_slow_calls_get_a_request_each_so_the_timeout_is_per_call():
    machine = Machine(itertools.repeat(30.0))
    assert times(machine.sampler(30).sample(AtLeast(10, 1))) == [30] * 10
    assert machine.longest_request == 30


def two_sides(order, base, head):
    def side(name, seconds):
        def turn(calls, count):
            order.append(name)
            return [Timing(seconds(order.count(name))) for _ in range(count)]

        return turn

    first = [(Timing(base(0)), Timing(head(0)))]
    return Sampler([side("base", base), side("head", head)], first, random.Random(0))


def test_two_sides_skip_the_warm_up_and_make_equal_calls_in_both_orders():
    order = []
    sampler = two_sides(order, lambda n: 0.1 + 0.8 * 0.5**n, lambda n: 0.2 + 1.6 * 0.5**n)
    assert sampler.warm_up(10)
    pairs = sampler.sample(UntilPrecise(AtLeast(5), 0.01, 1))
    assert max(base.wall for base, _ in pairs) < 0.105
    assert set(zip(order[::2], order[1::2], strict=True)) == {("base", "head"), ("head", "base")}


def test_noise_costs_more_pairs_until_the_time_is_spent():
    def pairs(noise, seconds):
        chance = random.Random(1)
        sampler = two_sides([], lambda _: 0.01, lambda _: 0.01 * chance.lognormvariate(0, noise))
        return len(sampler.sample(UntilPrecise(AtLeast(5), 0.005, seconds)))

    assert pairs(0, 100) == 5
    assert 50 < pairs(0.05, 100) < 300
    assert pairs(0.5, 1) < 65


def test_without_warm_up_instant_turns_still_come_to_an_end():
    sampler = two_sides([], lambda _: 1e-7, lambda _: 1e-7)
    assert len(sampler.sample(AtLeast(5, 0.15))) < 100
    assert len(Machine(itertools.repeat(1e-7)).sampler(1e-7).sample(AtLeast(5, 0.1))) < 6000


def test_device_time_is_waited_for_and_earlier_work_is_not_counted():
    state = {"now": 0, "queued": 100}

    def call():
        state["queued"] += 3

    def synchronize():
        state["now"] += state["queued"]
        state["queued"] = 0

    assert time_turn(call, synchronize, calls=2, clock=lambda: state["now"]).wall == 3


def test_drift_must_show_in_every_launch():
    rising, flat = [1, 1, 1.5, 1.5, 2, 2], [1] * 6
    assert drift([rising, rising]) == 1
    assert drift([rising[::-1]]) == -0.5
    assert drift([rising, flat]) is None
    assert drift([[1, 1, 1.1, 1.1, 1.2, 1.2]] * 3) == pytest.approx(0.2)
    assert drift([[1, 1, 1, 1, 1, 1, 1, 1, 50]]) is None


@pytest.mark.parametrize("launches", [1, 2, 3])
def test_a_machine_that_wanders_seldom_gets_a_drift_note(launches):
    chance = random.Random(0)

    def launch():
        steps = itertools.accumulate(chance.gauss(0, 0.03) for _ in range(30))
        return [math.exp(level + chance.gauss(0, 0.05)) for level in steps]

    notes = sum(drift([launch() for _ in range(launches)]) is not None for _ in range(1000))
    assert notes < 20


def test_a_launch_that_was_warm_at_once_says_so():
    steady = Machine(itertools.repeat(0.1)).sampler(0.1)
    slow_start = Machine(0.02 + 0.2 * 0.85**n for n in itertools.count()).sampler(0.2)
    assert steady.warm_up(10)
    assert slow_start.warm_up(10)
    assert (steady.was_warm, slow_start.was_warm) == (True, False)


def test_budgets_follow_each_figures_direction_and_statistic():
    metrics = {
        "latency": MetricSamples(unit="s", samples=[[0.01] * 98 + [0.5] * 2]),
        "throughput": MetricSamples(unit="1/s", samples=[[40]]),
        "peak_rss": MetricSamples(unit="B", samples=[[100], [100], [300]]),
    }
    assert broken_budgets(metrics, {"latency": 0.02, "latency_p90": 0.02, "throughput": 30}) == []
    budget = {"latency_p99": 0.02, "throughput": 50, "peak_rss": 200, "load_time": 1}
    assert broken_budgets(metrics, budget) == [
        "latency_p99 is 500.0 ms, over its budget of 20.00 ms",
        "throughput is 40.00/s, under its budget of 50.00/s",
        "peak_rss is 300.0 B, over its budget of 200.0 B",
        "load_time has a budget but was not measured",
    ]


def test_a_reply_stays_small_however_quick_the_calls_are():
    counts = []

    def timer(calls, count):
        counts.append(count)
        return [Timing(1e-6)] * count

    assert len(Sampler([timer], [(Timing(1e-6),)]).sample(AtLeast(5000))) == 5000
    assert max(counts) <= 250


def faulting(slow_calls, seconds_for_the_heap=10):
    """A sampler whose `slow_calls`, by their numbers, take twice as long for page faults."""
    made = itertools.count(1)

    def timer(calls, count):
        slow, quick = Timing(0.032, faults=6600), Timing(0.015)
        return [slow if next(made) in slow_calls else quick for _ in range(count)]

    sampler = Sampler([timer], [(each,) for each in timer(1, 2)])
    sampler.seconds_for_the_heap = seconds_for_the_heap
    sampler.skip_warm_up(1)
    return sampler, made


@pytest.mark.parametrize("slow_calls", [range(12), (4, 5, 9)])
def test_early_page_faults_count_as_warm_up_even_where_that_is_skipped(slow_calls):
    sampler, _ = faulting(slow_calls)
    assert times(sampler.sample(AtLeast(8))) == [0.015] * 8
    assert not sampler.keeps_faulting


def test_later_page_faults_are_part_of_the_case():
    sampler, _ = faulting([20])
    assert 0.032 in times(sampler.sample(AtLeast(30)))


@pytest.mark.parametrize(("seconds", "calls"), [(10, 21), (0.05, 9), (0, 7)])
def test_page_faults_that_never_pass_hold_the_timings_up_only_briefly(seconds, calls):
    sampler, made = faulting(range(1000), seconds)
    sampler.sample(AtLeast(5))
    assert sampler.keeps_faulting
    assert next(made) == calls + 1


def test_a_timing_counts_its_page_faults():
    def touch_pages():
        with mmap.mmap(-1, 100 * mmap.PAGESIZE) as memory:
            memory[:: mmap.PAGESIZE] = b"x" * 100

    assert time_turn(touch_pages, None, calls=2).faults == pytest.approx(100, abs=20)
