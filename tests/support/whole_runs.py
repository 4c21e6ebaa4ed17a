"""Seeded runs of 32 cases with the default gates, whose trials scatter, some between two modes."""

import math
import random

from perfsuite.comparing.deciding.outcome import outcome_of
from perfsuite.comparing.deciding.scheduler import Scheduler
from perfsuite.measuring.shortcuts import FORKS, SLICES
from perfsuite.verdict.exit_codes import case_exit_code
from perfsuite.verdict.judge import ErrorBudget
from support.scripted import MIB, Process, ScriptedLauncher

CASES, CALL, SCATTER, MODES_APART, SCATTER_OF_A_START = 32, 0.1, 0.01, 1.13, 0.05


def whole_runs(
    bench, runs, *, ratio=1, with_modes=8, without_modes=24, compare_time=300, time_budget=math.inf
):
    """Yield each run's exit codes and verdicts. The error budget is always for 32 cases."""
    names = [f"modes{n}" for n in range(with_modes)] + [f"one{n}" for n in range(without_modes)]
    cases = bench.cases(*names, settings=f'compare_time = "{compare_time}s"')
    pairs, budget = list(map(bench.pair, cases)), ErrorBudget(CASES * cases[0].tests)
    chance, is_slow = random.Random(f"{ratio} {compare_time} {time_budget}"), {}

    def scattered(figure, spread):
        return figure * math.exp(chance.gauss(0, spread))

    def start(side):
        if launcher.plan.starts_trial:  # A mode comes with the fork servers.
            is_slow[side] = side.case.id.startswith("modes") and chance.random() < 0.5
        call = scattered(CALL * MODES_APART ** is_slow[side], SCATTER) * ratio ** bench.is_head(
            side
        )
        peak = scattered(300 * MIB, 0.002)
        figures = {"startup": scattered(2, SCATTER_OF_A_START), "cpu_time": call}
        figures |= {"peak_rss": peak, "call_memory": peak, "memory_growth": 0}
        return Process(lambda _: scattered(call, SCATTER), figures=figures, has_cpu_times=True)

    for _ in range(runs):
        launcher = ScriptedLauncher(start, server_seconds=2, offers=(FORKS, SLICES))
        outcomes = list(map(outcome_of, Scheduler(launcher, budget).run(pairs, time_budget)))
        yield (
            [int(case_exit_code(e, strict=False)) for e in outcomes],
            [e.verdict for e in outcomes],
        )
        is_slow.clear()
