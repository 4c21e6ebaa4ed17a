"""Seeded simulations of a queue, whose calls delay one another, on a machine with moods."""

import math

import numpy as np
import pytest
from support.scripted import steady

from perfsuite.results.records import nearest_rank
from perfsuite.verdict.exit_codes import case_exit_code

CALLS, WINDOW = 920, 40


def launch_ratios(random, count, stall, moods):
    """Both sides get the same arrivals, at 60% of what the queue serves."""
    shape = (count, 2, CALLS // WINDOW, WINDOW)
    gaps = random.exponential(1 / 0.6, (count, 1, *shape[2:]))
    of_a_process = random.normal(0, 0.02, (count, 2, 1, 1))
    spells = 1 + (random.random((*shape[:3], 1)) < moods) * random.exponential(1, (*shape[:3], 1))
    service = np.exp(of_a_process + random.normal(0, 0.1, shape)) * spells
    service[:, 1] += stall * (random.random((count, *shape[2:])) < 0.01)
    latency = service.copy()
    for n in range(1, WINDOW):
        latency[..., n] += np.maximum(0, latency[..., n - 1] - gaps[..., n])
    tails = np.sort(latency.reshape(count, 2, CALLS))[..., math.ceil(CALLS * 0.99) - 1]
    assert tails[0, 0] == nearest_rank(sorted(latency[0, 0].ravel()), 99)
    return np.log(tails[:, 1] / tails[:, 0]).tolist()


def exit_code(bench, logs):
    """A p90 has the same limits as these figures of a p99, and needs fewer scripted calls."""
    ratios = map(math.exp, logs)
    outcome = bench.decide(
        steady(0.01, figures={"latency_p90": 1}),
        lambda side: steady(0.01, figures={"latency_p90": next(ratios)})(side),
        settings='gate = ["latency_p90"]\nmin_samples = 128',
    )
    return case_exit_code(outcome, strict=False)


@pytest.mark.parametrize("runs", [3, pytest.param(50, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("stall", "moods", "allowed"), [(0, 0, {0}), (0, 0.03, {0, 4}), (30, 0.03, {1})]
)
def test_a_stall_in_one_call_of_a_hundred_fails_and_an_unchanged_tail_never_regresses(
    bench, runs, stall, moods, allowed
):
    random = np.random.default_rng(0)
    codes = [exit_code(bench, launch_ratios(random, 80, stall, moods)) for _ in range(runs)]
    assert sum(code in allowed for code in codes) >= 0.98 * runs
