"""Seeded simulations of whole runs, through the real pairing, intervals and stopping rule."""

import math
import random

import numpy as np
import pytest
from scipy.stats import binom

from perfsuite.verdict.intervals import FEWEST_LAUNCHES, paired, t_value, unpaired
from perfsuite.verdict.judge import MISS_RATE, ErrorBudget, case_verdict, judge
from perfsuite.verdict.pairs import Turn, launch_ratio
from perfsuite.verdict.stopping import MAX_TRIALS, UntilDecided

PAIRS = 6
THRESHOLD = 0.02
MODES = {"two-mode processes": 0.08, "far-apart modes": 0.3}
CALLED = ("regressed", "improved")


class Machine:
    """Log times: a process's own offset, the machine's drift, and each call's noise."""

    def __init__(self, kind, seed):
        self.kind, self.chance, self.level = kind, random.Random(seed), 0.0

    def offset(self):
        if self.kind in MODES:
            return MODES[self.kind] * (self.chance.random() < 0.5)
        return self.chance.gauss(0, 0.02 if self.kind == "process offsets" else 0.003)

    def call(self):
        chance, noise = self.chance, self.chance.gauss(0, 0.01)
        if self.kind == "heavy tails":
            return noise + math.log1p(0.01 * (chance.paretovariate(1.2) - 1))
        if self.kind == "two-mode calls":
            return noise + 0.1 * (chance.random() < 0.4)
        if self.kind == "drift":
            self.level = 0.999 * self.level + chance.gauss(0.001, 0.015)
        return noise + self.level

    def launch(self, ratio):
        offsets = [self.offset(), self.offset() + math.log(ratio)]
        pairs = []
        for _ in range(PAIRS):
            order = self.chance.sample([0, 1], 2)
            turns = {side: Turn(math.exp(offsets[side] + self.call())) for side in order}
            pairs.append((turns[0], turns[1]))
        return launch_ratio(pairs)


KINDS = ["heavy tails", "drift", "process offsets", "two-mode calls", *MODES]


def launches_of(kind, ratio):
    """Each one's log ratios of latency and of throughput."""
    machine = Machine(kind, seed=f"{kind} {ratio}")
    ratios = (machine.launch(ratio) for _ in range(1500))
    launches = np.array([(each.typical, -each.total) for each in ratios])
    # Or the pool's own mean would be a change.
    return np.concatenate([launches, -launches]) if ratio == 1 else launches


def decide(launches, budget, timed_out_at=math.inf):
    """The changes in latency and throughput, where the case would have ended."""
    rule = UntilDecided(budget, timed_out_at)
    for count in range(FEWEST_LAUNCHES, MAX_TRIALS + 1):
        changes = [
            judge(paired(logs.tolist()), unit=unit, threshold=THRESHOLD, budget=budget)
            for logs, unit in zip(launches[:count].T, ("s", "1/s"), strict=True)
        ]
        if rule.is_finished([changes], count, count):
            return changes
    raise AssertionError("it never ended")


def draw(kind, ratio, cases):
    return np.random.default_rng(cases).choice(launches_of(kind, ratio), (cases, MAX_TRIALS))


def simulate(kind, ratio, cases):
    return [decide(each, ErrorBudget(2)) for each in draw(kind, ratio, cases)]


def at_most(rate, trials):
    """The count that a true rate of `rate` exceeds once in a thousand times."""
    return binom.isf(0.001, trials, rate)


def alarms_among(launches, budget, timed_out_at):
    """By case. Only those whose interval ever excludes no change can be one, and are played out."""
    counts = np.arange(1, MAX_TRIALS + 1)[:, None]
    sums = launches.cumsum(axis=1)
    squares = np.maximum(0, (launches**2).cumsum(axis=1) - sums**2 / counts)
    t_values = [[t_value(max(1, n - 1), budget.alarm_tail(n))] for n in counts[:, 0].tolist()]
    margins = np.array(t_values) * np.sqrt(squares / np.maximum(1, counts - 1) / counts)
    possible = abs(sums / counts) > np.maximum(margins * 0.999, math.log1p(THRESHOLD))
    found = np.zeros(len(launches), bool)
    for index in np.flatnonzero(possible[:, FEWEST_LAUNCHES - 1 :].any(axis=(1, 2))):
        changes = decide(launches[index], budget, timed_out_at[index])
        found[index] = any(change.verdict in CALLED for change in changes)
    return found


def runs_with_an_alarm(kind, *, cases, runs, times_out, budget=None):
    pool, chance, alarms = launches_of(kind, 1), np.random.default_rng(cases), 0
    budget, at_once = budget or ErrorBudget(2 * cases), min(runs, 10_000 // cases)
    for _ in range(runs // at_once):
        launches = chance.choice(pool, (at_once * cases, MAX_TRIALS))
        ends = chance.integers(3, 9, len(launches)) if times_out else [math.inf] * len(launches)
        alarms += alarms_among(launches, budget, ends).reshape(at_once, cases).any(axis=1).sum()
    return alarms


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("times_out", [False, True])
@pytest.mark.parametrize(
    ("cases", "runs"), [(1, 5000), (20, 1000), pytest.param(500, 200, marks=pytest.mark.slow)]
)
def test_the_false_alarm_rate_holds_for_a_whole_run(kind, times_out, cases, runs):
    alarms = runs_with_an_alarm(kind, cases=cases, runs=runs, times_out=times_out)
    assert alarms <= at_most(0.01, runs)


def test_the_simulation_exposes_a_rule_that_ignores_the_number_of_cases():
    how = {"cases": 500, "runs": 20, "times_out": False}
    assert runs_with_an_alarm("two-mode processes", **how, budget=ErrorBudget(2)) > at_most(
        0.01, 20
    )


def test_the_simulation_exposes_a_time_out_that_skips_the_guard_against_streaks(monkeypatch):
    monkeypatch.setattr(ErrorBudget, "rules_out_a_streak", lambda *_: True)
    alarms = runs_with_an_alarm("far-apart modes", cases=20, runs=1000, times_out=True)
    assert alarms > at_most(0.01, 1000)


@pytest.mark.parametrize("kind", KINDS[:4])  # with modes, only a called change's is promised
def test_the_intervals_of_an_unchanged_case_hold(kind):
    uncovered = [any(not c.low <= 1 <= c.high for c in case) for case in simulate(kind, 1, 600)]
    assert sum(uncovered) <= at_most(0.01, 600)


@pytest.mark.parametrize("kind", KINDS[:5])
def test_a_slowdown_is_caught_or_left_open_and_its_interval_covers_it(kind):
    cases = simulate(kind, 1.05, 300)
    verdicts = list(map(case_verdict, cases))
    assert verdicts.count("unchanged") <= at_most(0.01, 300)
    if "two-mode" not in kind:
        assert verdicts.count("regressed") >= 290
        assert sum(not c.low <= 1.05 <= c.high for c, _ in cases) <= at_most(0.01, 300)


@pytest.mark.parametrize("kind", KINDS[:4])
def test_a_slowdown_of_just_the_threshold_is_seldom_called_unchanged(kind):
    verdicts = list(map(case_verdict, simulate(kind, 1 + THRESHOLD, 300)))
    assert verdicts.count("unchanged") <= at_most(0.01, 300)


def test_all_the_looks_together_keep_to_the_miss_rate():
    logs, counts = np.random.default_rng(0).normal(size=(100_000, MAX_TRIALS)), range(3, 41)
    missed = np.zeros(len(logs), bool)
    for count in counts:
        margin = t_value(count - 1, ErrorBudget(1).miss_tail(count)) / math.sqrt(count)
        missed |= logs[:, :count].mean(axis=1) > margin * logs[:, :count].std(axis=1, ddof=1)
    assert 0.8 * MISS_RATE < missed.mean() <= MISS_RATE


@pytest.mark.parametrize(("before", "after"), [(3, 3), (3, 20), (10, 10)])
@pytest.mark.parametrize("noise", ["unequal spreads", "two modes", "a coarse clock"])
def test_stored_runs_keep_the_rate(before, after, noise):
    chance, budget = random.Random(before + after), ErrorBudget(1, sequential=False)

    def figure(spread):
        if noise == "unequal spreads":
            return math.exp(chance.gauss(0, spread))
        jitter = chance.gauss(0, 0.001) if noise == "two modes" else 0
        return chance.choice([1, 1.25]) + jitter

    alarms = 0
    for _ in range(4000):
        base, head = [figure(0.2) for _ in range(before)], [figure(0.1) for _ in range(after)]
        change = judge(unpaired(base, head), unit="s", threshold=THRESHOLD, budget=budget)
        alarms += change.verdict in CALLED
    assert alarms <= at_most(0.01, 4000)


def test_launches_that_agree_exactly_still_have_a_margin():
    for estimate in (paired([0.0] * 5), unpaired([1] * 5, [1] * 5)):
        change = judge(estimate, unit="s", threshold=1e-4, budget=ErrorBudget(1))
        assert change.low < 1 < change.high
        assert change.verdict == "inconclusive"
