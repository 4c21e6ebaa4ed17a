"""How long an open case is sampled, and the time that it is expected to need."""

import pytest

from perfsuite import load_matrix
from perfsuite.comparing.pacing import Pacing
from perfsuite.measuring.launch_group import Sampled
from perfsuite.verdict.intervals import paired
from perfsuite.verdict.judge import ErrorBudget, judge
from perfsuite.verdict.pairs import Turn, launch_ratio


def test_memory_that_scatters_counts_in_the_time_left_unless_the_case_fails_anyway(project):
    project.factories("", "model")
    (case,) = load_matrix(project.root / "perfsuite.toml").cases
    budget = ErrorBudget(40)

    def change(logs, unit):
        judged = judge(paired(logs), unit=unit, threshold=0.02, budget=budget)
        return judged.model_copy(update={"log_ratios": logs})

    def seconds_to_go(head, memory):
        pacing, rounds = Pacing(case, budget), [(Turn(0.1), Turn(head))] * 5
        ratio = launch_ratio(rounds)
        for trial in range(3):
            pacing.add(Sampled(rounds, 1, seconds=1, overhead=1, servers=0), ratio, trial)
        changes = {"latency": change([ratio.typical] * 3, "s"), "peak_rss": change(memory, "B")}
        return pacing.seconds_to_go(changes, launches=3)

    steady, scattered = [0, 0, 0], [-0.025, 0, 0.025]
    assert seconds_to_go(0.1, scattered) > 5 * seconds_to_go(0.1, steady)
    assert seconds_to_go(0.13, scattered) == seconds_to_go(0.13, steady)


@pytest.mark.parametrize(
    ("cpu", "load", "seconds"), [(None, 1.5, 1.5), (None, 60, 2), (0.1, 60, 0.15)]
)
def test_a_slow_load_earns_more_wall_times_up_to_min_time_a_side(project, cpu, load, seconds):
    project.factories("", "model", defaults='[defaults]\nmin_time = "1s"\n')
    (case,) = load_matrix(project.root / "perfsuite.toml").cases
    budget, rounds = ErrorBudget(40), [(Turn(0.1, cpu), Turn(0.13, cpu))] * 5
    pacing, ratio = Pacing(case, budget), launch_ratio(rounds)
    pacing.add(Sampled(rounds, 1, seconds=1, overhead=load, servers=0), ratio, 0)
    change = judge(paired([ratio.typical] * 3), unit="s", threshold=0.02, budget=budget)
    assert pacing.wanted({"latency": change}).rule.fewest.seconds == seconds
