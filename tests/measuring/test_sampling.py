import itertools

import pytest

from perfsuite.measuring.sampling import Warm, sample, warm_up
from perfsuite.results.records import Metric
from perfsuite.verdict.budgets import broken_budgets
from perfsuite.verdict.drift import drift
from perfsuite.worker.clock import time_calls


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
            time_calls(self.call, None, calls=calls, clock=lambda: self.now) for _ in range(samples)
        ]
        self.longest_request = max(self.longest_request, self.now - start)
        return seconds


def test_warm_up_outlasts_a_slow_start():
    machine = Machine(0.02 + 0.2 * 0.85**n for n in itertools.count())
    warm = warm_up(machine.timer, estimate=0.2, limit=10)
    assert warm.settled
    assert sample(machine.timer, warm, min_time=0.1, min_samples=5)[0] < 0.021


def test_warm_up_gives_up_on_latency_that_keeps_falling():
    machine = Machine(0.95**n for n in itertools.count())
    assert not warm_up(machine.timer, estimate=1, limit=5).settled
    assert machine.now < 8


def test_short_calls_are_batched_and_reported_per_call():
    machine = Machine(itertools.repeat(2e-6))
    warm = warm_up(machine.timer, estimate=1e-4, limit=10)
    assert warm.calls_per_sample in (250, 251)
    samples = sample(machine.timer, warm, min_time=0.01, min_samples=3)
    assert samples == pytest.approx([2e-6] * len(samples))


def test_slow_calls_get_a_request_each_so_the_timeout_is_per_call():
    machine = Machine(itertools.repeat(30.0))
    assert sample(machine.timer, Warm(30, True, 1), min_time=1, min_samples=10) == [30] * 10
    assert machine.longest_request == 30


def test_device_time_is_waited_for_and_earlier_work_is_not_counted():
    state = {"now": 0, "queued": 100}

    def call():
        state["queued"] += 3

    def synchronize():
        state["now"] += state["queued"]
        state["queued"] = 0

    assert time_calls(call, synchronize, calls=2, clock=lambda: state["now"]) == 3


def test_drift_must_show_in_every_launch():
    rising, flat = [1, 1, 1.5, 1.5, 2, 2], [1] * 6
    assert drift([rising, rising]) == 1
    assert drift([rising[::-1]]) == -0.5
    assert drift([rising, flat]) is None
    assert drift([[1, 1, 1, 1, 1, 1, 1, 1, 50]]) is None


def test_budgets_follow_each_figures_direction_and_statistic():
    metrics = {
        "latency": Metric.of("s", [[0.01] * 98 + [0.5] * 2]),
        "throughput": Metric.of("1/s", [[40]]),
        "peak_rss": Metric.of("B", [[100], [100], [300]]),
    }
    assert broken_budgets(metrics, {"latency": 0.02, "latency_p90": 0.02, "throughput": 30}) == []
    budget = {"latency_p99": 0.02, "throughput": 50, "peak_rss": 200, "load_time": 1}
    assert broken_budgets(metrics, budget) == [
        "latency_p99 is 500.0 ms, over its budget of 20.00 ms",
        "throughput is 40.00/s, under its budget of 50.00/s",
        "peak_rss is 300.0 B, over its budget of 200.0 B",
        "load_time has a budget but was not measured",
    ]
