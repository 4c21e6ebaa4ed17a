"""Where a comparison spends its time."""

from perfsuite.verdict.coverage import LongLaunch, launches_to_pass
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.planning import Costs, Seen, plan
from perfsuite.worker.messages import Timing


def planned(worsenings, error, *, launch=1.0, tests=40, **more):
    trials = [[Seen(each, error, pairs=10)] for each in worsenings]
    costs = Costs(launch=launch, pair=0.05, fewest_pairs=5, most_pairs=1000, **more)
    return plan(trials, limit=0.02, budget=ErrorBudget(tests), costs=costs)


def test_slow_servers_are_forked_more_often_unless_other_cases_start_them_anyway():
    spread = [-0.01, 0, 0.01]
    alone, helped = (planned(spread, 0.001, servers=20, free_trials=n) for n in (0, 40))
    assert (planned(spread, 0.001).launches, helped.launches) == (1, 1)
    assert alone.launches > 1
    assert alone.trials < helped.trials


def test_servers_with_a_speed_of_their_own_are_forked_once():
    costs = Costs(launch=1, pair=0.05, fewest_pairs=5, most_pairs=1000, servers=20)

    def launches(trials):
        seen = [[Seen(each, 0.001, pairs=10) for each in trial] for trial in trials]
        return plan(seen, limit=0.02, budget=ErrorBudget(40), costs=costs).launches

    for step in (0.02, 0.2):  # within reach, and not
        offsets = [-step, 0, step]
        assert launches([offsets] * 3) > 1
        assert launches([[each] * 3 for each in offsets]) == 1


def test_noisy_calls_get_more_calls_and_noisy_processes_more_launches():
    spread = [-0.015, 0, 0.015]
    of_calls, of_processes = planned(spread, error=0.015), planned(spread, error=0.001)
    assert of_calls.pairs > 2 * of_processes.pairs
    assert of_processes.trials > of_calls.trials


def test_a_slow_load_gets_fewer_and_longer_launches():
    cheap, dear = (planned([0], error=0.02, launch=seconds) for seconds in (0.05, 20))
    assert dear.trials < cheap.trials
    assert dear.pairs > cheap.pairs


def test_a_large_run_asks_more_of_a_suspect_and_a_plain_change_needs_the_fewest_calls():
    small, large = (planned([0.03], error=0.02, tests=tests) for tests in (4, 2000))
    assert large.seconds > 1.5 * small.seconds
    assert planned([1], error=0.02).pairs == 5


def test_short_calls_get_more_launches_and_calls_before_they_pass():
    assert [launches_to_pass(call, 1) for call in (1e-6, 0.005, 0.02, 1)] == [20, 20, 5, 3]
    even, long = [(Timing(0.001), Timing(0.001))], LongLaunch(1, enough_to_fail=0.02)
    assert long.goes_on(even * 299, calls=1)
    assert not long.goes_on(even * 100, calls=3)
    assert not long.goes_on([(Timing(0.2), Timing(0.2))] * 6, calls=1)
    assert not long.goes_on([(Timing(0.001), Timing(0.002))] * 5, calls=1)
    assert long.goes_on([(Timing(0.002), Timing(0.001))] * 5, calls=1)


def test_a_busy_machine_does_not_cut_a_long_launch_short():
    for crowded in (Timing(0.01, cpu=0.005), Timing(0.01, queued=0.005)):
        assert not LongLaunch(1).is_met_by([(crowded, crowded)] * 199, calls=1)
        assert LongLaunch(1).is_met_by([(crowded, crowded)] * 201, calls=1)
