"""Seeded simulations of whole runs, through the shipped scheduler, planner and judge."""

import math
import random

import numpy as np
import pytest
from scipy.stats import binom
from support.scripted import Process, ScriptedLauncher
from support.whole_runs import whole_runs

from perfsuite.comparing.deciding.outcome import outcome_of
from perfsuite.comparing.deciding.scheduler import Scheduler
from perfsuite.verdict.intervals import paired, t_value, unpaired
from perfsuite.verdict.judge import MISS_RATE, ErrorBudget, judge
from perfsuite.verdict.stopping import MAX_TRIALS

THRESHOLD = 0.02
MODES = {"two-mode processes": 0.08, "far-apart modes": 0.3}
STEADY = ["heavy tails", "drift", "process offsets", "trial offsets", "two-mode calls"]
KINDS = [*STEADY, "skewed trials", *MODES]
CALLED = ("regressed", "improved")
SETTINGS = 'gate = ["latency", "throughput"]\ncompare_time = "{seconds}s"'
CALL = 0.1


class Machine:
    """Log times: a trial's and a process's own offsets, the machine's drift, and a call's noise."""

    def __init__(self, kind, ratio, bench):
        self.kind, self.ratio, self.bench = kind, ratio, bench
        self.chance, self.level, self.of_trial = random.Random(f"{kind} {ratio}"), 0.0, {}
        # With dear fork servers, the planner puts several launches into one trial.
        self.launcher = ScriptedLauncher(self.start, server_seconds=3 * ("trial" in kind))

    def start(self, side):
        if self.launcher.plan.starts_trial:
            self.of_trial[side] = self.trial_offset()
        offset = self.of_trial[side] + self.process_offset()
        offset += math.log(self.ratio) * self.bench.is_head(side)
        return Process(lambda _: CALL * math.exp(offset + self.call()))

    def trial_offset(self):
        if self.kind == "skewed trials":  # Most memory layouts are alike, and a few are slow.
            return self.chance.lognormvariate(math.log(0.005), 1.2)
        return self.chance.gauss(0, 0.015) if self.kind == "trial offsets" else 0

    def process_offset(self):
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


def simulate(bench, kind, ratio, runs, *, cases=1, seconds=120, budget=None):
    """Give each run's outcomes."""
    names = [f"case{number}" for number in range(cases)]
    pairs = list(map(bench.pair, bench.cases(*names, settings=SETTINGS.format(seconds=seconds))))
    launcher, budget = Machine(kind, ratio, bench).launcher, budget or ErrorBudget(2 * cases)
    for _ in range(runs):
        yield list(map(outcome_of, Scheduler(launcher, budget).run(pairs)))
        launcher.history.clear()


def alarms_in(runs):
    return sum(any(case.verdict in CALLED for case in run) for run in runs)


def at_most(rate, trials):
    """The count that a true rate of `rate` exceeds once in a thousand times."""
    return binom.isf(0.001, trials, rate)


def sizes(quick, thorough):
    return pytest.mark.parametrize("runs", [quick, pytest.param(thorough, marks=pytest.mark.slow)])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seconds", [6, 60])  # Time runs out after a few trials, or after many.
@sizes(5, 100)
def test_the_false_alarm_rate_holds_for_a_case(bench, kind, seconds, runs):
    assert alarms_in(simulate(bench, kind, 1, runs, seconds=seconds)) <= at_most(0.01, runs)


@pytest.mark.parametrize("kind", ["skewed trials", *MODES])
@sizes(2, 20)
def test_the_false_alarm_rate_holds_for_a_run_of_many_cases(bench, kind, runs):
    assert alarms_in(simulate(bench, kind, 1, runs, cases=20, seconds=10)) <= at_most(0.01, runs)


@pytest.mark.slow
def test_a_run_of_unchanged_cases_with_the_default_gates_and_budgets_exits_0(bench):
    assert not any(code for codes, _ in whole_runs(bench, 5) for code in codes)


@pytest.mark.slow
def test_the_simulation_exposes_a_rule_that_ignores_the_number_of_cases(bench):
    runs = simulate(
        bench, "far-apart modes", 1, 6, cases=100, seconds=6, budget=ErrorBudget(1, 0.05)
    )
    assert alarms_in(runs) > at_most(0.05, 6)


def test_the_simulation_exposes_a_time_out_that_skips_the_guard_against_streaks(bench, monkeypatch):
    monkeypatch.setattr(ErrorBudget, "rules_out_a_streak", lambda *_: True)
    runs = simulate(bench, "far-apart modes", 1, 20, cases=20, seconds=1)
    assert alarms_in(runs) > at_most(0.01, 20)


@pytest.mark.parametrize("kind", STEADY)  # With modes, only a called change's is promised.
@sizes(5, 100)
def test_the_intervals_of_an_unchanged_case_hold(bench, kind, runs):
    changes = (case.metrics.values() for (case,) in simulate(bench, kind, 1, runs))
    assert sum(any(not c.low <= 1 <= c.high for c in each) for each in changes) <= at_most(
        0.01, runs
    )


@pytest.mark.parametrize("kind", KINDS[:-1])
@sizes(5, 100)
def test_a_slowdown_is_caught_or_left_open_and_its_interval_covers_it(bench, kind, runs):
    cases = [case for (case,) in simulate(bench, kind, 1.05, runs)]
    assert sum(case.verdict == "unchanged" for case in cases) <= at_most(0.01, runs)
    if kind in STEADY:
        assert sum(case.verdict != "regressed" for case in cases) <= at_most(0.01, runs)
        latencies = (case.metrics["latency"] for case in cases)
        assert sum(not c.low <= 1.05 <= c.high for c in latencies) <= at_most(0.01, runs)


@pytest.mark.parametrize("kind", KINDS[:-2])
@sizes(5, 100)
def test_a_slowdown_of_just_the_threshold_is_seldom_called_unchanged(bench, kind, runs):
    cases = simulate(bench, kind, 1 + THRESHOLD, runs, seconds=60)
    assert sum(case.verdict == "unchanged" for (case,) in cases) <= at_most(0.01, runs)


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
