"""Seeded simulations of a queue, whose calls delay one another, on a machine with moods."""

import math

import numpy as np

from perfsuite.results.records import nearest_rank
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.metric import Rules, Thresholds, judge_metric
from perfsuite.verdict.stopping import UntilDecided
from perfsuite.worker.drivers.each_call import TAILS

RULES, LIMITS = Rules.of(TAILS[99]), Thresholds(threshold=0.1, memory_floor=0, ceiling=0.1)
CALLS, WINDOW = 920, 40
RATE = 0.05


def launch_ratios(random, count, stall=0.0):
    """Both sides get the same arrivals, at 60% of what the queue serves."""
    shape = (count, 2, CALLS // WINDOW, WINDOW)
    gaps = random.exponential(1 / 0.6, (count, 1, *shape[2:]))
    of_a_process = random.normal(0, 0.02, (count, 2, 1, 1))
    spells = 1 + (random.random((*shape[:3], 1)) < 0.03) * random.exponential(1, (*shape[:3], 1))
    service = np.exp(of_a_process + random.normal(0, 0.1, shape)) * spells
    service[:, 1] += stall * (random.random((count, *shape[2:])) < 0.01)
    latency = service.copy()
    for n in range(1, WINDOW):
        latency[..., n] += np.maximum(0, latency[..., n - 1] - gaps[..., n])
    tails = np.sort(latency.reshape(count, 2, CALLS))[..., math.ceil(CALLS * 0.99) - 1]
    assert tails[0, 0] == nearest_rank(sorted(latency[0, 0].ravel()), 99)
    return np.log(tails[:, 1] / tails[:, 0]).tolist()


def decided(logs, budget):
    """As a comparison goes on, until it is decided or has run out of launches."""
    for count in range(3, len(logs) + 1):
        change = judge_metric(RULES, [1], [1], LIMITS, budget, CALLS, logs[:count])
        if UntilDecided(budget).is_finished([[change]], count, 0):
            break
    return change


def test_unchanged_tails_keep_the_false_alarm_rate_with_their_ceiling():
    random, budget = np.random.default_rng(0), ErrorBudget(1, RATE)
    changes = [decided(launch_ratios(random, 4 + n % 12), budget) for n in range(600)]
    assert sum(each.fails or each.verdict == "improved" for each in changes) <= RATE * 600
    assert sum(each.worsening > 0.1 for each in changes) > RATE * 600, "the usual ceiling would not"


def test_a_stall_in_one_call_of_a_hundred_is_caught():
    random, budget = np.random.default_rng(1), ErrorBudget(1)
    assert sum(decided(launch_ratios(random, 15, stall=30), budget).fails for _ in range(50)) >= 45
