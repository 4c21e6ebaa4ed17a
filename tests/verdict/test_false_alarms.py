"""Seeded simulations of whole runs, through the real pairing, intervals and stopping rule."""

import math
import random

import pytest
from scipy.stats import binom

from perfsuite.verdict.intervals import paired, unpaired
from perfsuite.verdict.judge import ErrorBudget, judge
from perfsuite.verdict.pairs import Turn, launch_ratio
from perfsuite.verdict.stopping import UntilDecided

PAIRS = 6
THRESHOLD = 0.02


class Machine:
    """Log times: a process's own offset, the machine's drift, and each call's noise."""

    def __init__(self, kind, seed):
        self.kind, self.chance, self.level = kind, random.Random(seed), 0.0

    def offset(self):
        if self.kind == "two-mode processes":
            return 0.08 * (self.chance.random() < 0.5)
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
        return launch_ratio(pairs).typical


KINDS = ["heavy tails", "drift", "process offsets", "two-mode calls", "two-mode processes"]


def decide(draw, budget):
    logs = []
    while True:
        logs.append(draw())
        change = judge(paired(logs), unit="s", threshold=THRESHOLD, budget=budget)
        if UntilDecided(budget).is_finished([[change]], len(logs), 0):
            return change


def simulate(kind, *, ratio, cases, runs, rate):
    machine = Machine(kind, seed=f"{kind} {ratio} {cases}")
    launches = [machine.launch(ratio) for _ in range(1500)]
    if ratio == 1:
        launches += [-value for value in launches]  # or the pool's own mean would be a change
    budget = ErrorBudget(cases, rate)
    draw = lambda: machine.chance.choice(launches)  # noqa: E731
    return [[decide(draw, budget) for _ in range(cases)] for _ in range(runs)]


def at_most(rate, trials):
    """The count that a true rate of `rate` exceeds once in a thousand times."""
    return binom.isf(0.001, trials, rate)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("cases", "runs"), [(1, 600), (20, 40), (500, 3)])
def test_the_false_alarm_rate_and_the_intervals_hold_for_a_whole_run(kind, cases, runs):
    simulated = simulate(kind, ratio=1, cases=cases, runs=runs, rate=0.01)
    alarms = sum(any(c.verdict in ("regressed", "improved") for c in run) for run in simulated)
    assert alarms <= at_most(0.01, runs)
    if kind != "two-mode processes":  # there, only a called change's interval is promised
        uncovered = sum(any(not c.low <= 1 <= c.high for c in run) for run in simulated)
        assert uncovered <= at_most(0.01, runs)


@pytest.mark.parametrize("kind", KINDS)
def test_a_slowdown_is_caught_or_left_open_and_its_interval_covers_it(kind):
    changes = [run[0] for run in simulate(kind, ratio=1.05, cases=1, runs=300, rate=0.01)]
    verdicts = [change.verdict for change in changes]
    assert verdicts.count("unchanged") <= at_most(0.01, 300)
    if "two-mode" not in kind:
        assert verdicts.count("regressed") >= 290
        assert sum(not c.low <= 1.05 <= c.high for c in changes) <= at_most(0.01, 300)


@pytest.mark.parametrize("kind", KINDS[:4])
def test_a_slowdown_of_just_the_threshold_is_seldom_called_unchanged(kind):
    runs = simulate(kind, ratio=1 + THRESHOLD, cases=1, runs=300, rate=0.01)
    assert sum(change.verdict == "unchanged" for (change,) in runs) <= at_most(0.01, 300)


def test_the_simulation_exposes_a_rule_that_ignores_the_number_of_cases():
    machine = Machine("two-mode processes", seed=0)
    careless = ErrorBudget(1, 0.5)
    verdicts = {decide(lambda: machine.launch(1), careless).verdict for _ in range(100)}
    assert "regressed" in verdicts


@pytest.mark.parametrize(("before", "after"), [(3, 3), (3, 20), (10, 10)])
def test_stored_runs_keep_the_rate_with_unequal_spreads(before, after):
    chance, budget = random.Random(before + after), ErrorBudget(1, sequential=False)
    alarms = 0
    for _ in range(2000):
        base = [math.exp(chance.gauss(0, 0.2)) for _ in range(before)]
        head = [math.exp(chance.gauss(0, 0.1)) for _ in range(after)]
        change = judge(unpaired(base, head), unit="s", threshold=THRESHOLD, budget=budget)
        alarms += change.verdict in ("regressed", "improved")
    assert alarms <= at_most(0.01, 2000)
