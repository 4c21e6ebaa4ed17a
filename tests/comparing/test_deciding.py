"""The gate's rules, through the real scheduler, planner and judge, on a scripted machine."""

import itertools
import logging
import math
import random
import re
from dataclasses import replace

import pytest
from support.scripted import MIB, Process, ScriptedLauncher, steady

from perfsuite.base.progress import watching
from perfsuite.comparing.deciding.outcome import outcome_of
from perfsuite.comparing.deciding.planner import Company
from perfsuite.comparing.deciding.scheduler import Scheduler
from perfsuite.comparing.deciding.trials import CaseTrials
from perfsuite.errors import CaseError, OutOfMemoryError, SetupError
from perfsuite.results.records import StoredWaiver
from perfsuite.verdict.exit_codes import case_exit_code
from perfsuite.verdict.judge import ErrorBudget

CALL = 0.01


def scattered(seconds, spread, seed=0, **more):
    """Each process has a speed of its own."""
    chance = random.Random(seed)
    return lambda side: steady(seconds * math.exp(chance.gauss(0, spread)), **more)(side)


def failing(error, after=0):
    def start(side):
        if side.launches >= after:
            raise error
        return steady(CALL)(side)

    return start


@pytest.mark.parametrize(
    ("ratio", "verdict", "code"),
    [(1, "unchanged", 0), (1.01, "unchanged", 0), (1.03, "regressed", 1), (0.97, "improved", 0)],
)
def test_a_change_counts_only_past_the_threshold(bench, ratio, verdict, code):
    outcome = bench.decide(steady(CALL), steady(CALL * ratio))
    assert (outcome.verdict, case_exit_code(outcome, strict=False)) == (verdict, code)
    assert outcome.metrics["latency"].ratio == pytest.approx(ratio)


def test_a_change_is_called_only_after_enough_trials_to_rule_out_a_streak(bench):
    outcome = bench.decide(steady(CALL), steady(CALL * 1.2))
    assert (outcome.verdict, len(outcome.trials)) == ("regressed", ErrorBudget(7).trials_to_confirm)
    streak = iter([1.2] * 3 + [1 / 1.2, 1] * 50)
    lucky = bench.decide(steady(CALL), lambda side: steady(CALL * next(streak))(side))
    assert lucky.verdict != "regressed"


def test_a_stall_that_only_a_long_launch_shows_fails_on_throughput(bench):
    stalling = Process(lambda n: 0.001 if n % 250 else 0.2)
    outcome = bench.decide(steady(0.001), lambda _: stalling, load_seconds=0.01)
    verdicts = [outcome.metrics[name].verdict for name in ("latency", "throughput")]
    assert verdicts == ["unchanged", "regressed"]


def test_a_quick_case_passes_only_after_launches_enough_to_show_a_slow_process(bench):
    whole = bench.decide(steady(0.001), steady(0.001), load_seconds=0.01)
    assert (whole.verdict, whole.launches) == ("unchanged", 20)
    cut = bench.decide(steady(0.001), steady(0.001), load_seconds=0.01, deadline=2)
    assert (cut.verdict, cut.metrics["latency"].verdict) == ("inconclusive", "unchanged")
    assert "20 launches that would show a slow process" in cut.reason


@pytest.mark.parametrize("ratio", [1, 1.05])
def test_a_case_without_an_interval_fails(bench, ratio):
    outcome = bench.decide(steady(CALL), steady(CALL * ratio), deadline=0)
    assert (outcome.launches, case_exit_code(outcome, strict=False)) == (1, 4)


def test_a_regression_that_lacks_only_its_confirmation_fails_and_says_what_it_needs(bench):
    outcome = bench.decide(steady(CALL), steady(CALL * 1.05), load_seconds=10, deadline=25)
    assert (len(outcome.trials), case_exit_code(outcome, strict=False)) == (4, 4)
    assert outcome.metrics["latency"].bound < 1.1
    assert re.search(r"It needs about 2\d s more, so raise --time-budget$", outcome.reason)


@pytest.mark.parametrize(
    ("ratios", "verdict", "code", "trials"),
    [
        ([1.05] * 9, "regressed", 1, 6),
        ([1.02, 1, 1, 1, 1, 1], "inconclusive", 0, 4),  # one unlucky trial
        ([1.005, 1, 0.995], "inconclusive", 0, 3),  # no suspect
        ([1.3, 0.7] * 9, "inconclusive", 4, 6),
    ],
)
def test_only_a_suspect_gets_extra_trials_and_at_most_as_many_again(
    bench, ratios, verdict, code, trials
):
    drawn = iter(ratios)
    outcome = bench.decide(
        steady(CALL), lambda side: steady(CALL * next(drawn))(side), settings='compare_time = "1ms"'
    )
    found = outcome.verdict, case_exit_code(outcome, strict=False), len(outcome.trials)
    assert found == (verdict, code, trials)


@pytest.mark.parametrize(
    ("figures", "verdict"),
    [
        ({"peak_rss": 120 * MIB}, "regressed"),
        ({"peak_rss": 103 * MIB}, "unchanged"),  # past the threshold, and under the floor
        ({"peak_rss": None}, "error"),
        ({"memory_growth": 5000}, "regressed"),
        ({"memory_growth": 900}, "unchanged"),
        ({"memory_growth": None}, "unchanged"),
        ({"call_memory": 60 * MIB}, "regressed"),
        ({"startup": 0.41}, "regressed"),
        ({"startup": 0.39}, "unchanged"),  # past its threshold, and under 100 ms
        ({"cpu_time": 0.0031}, "regressed"),
        ({"cpu_time": 0.0029}, "unchanged"),  # past its threshold, and under 1 ms
    ],
)
def test_each_metric_is_judged_by_its_own_rules(bench, figures, verdict):
    usual = {"memory_growth": 0, "call_memory": 50 * MIB, "startup": 0.3, "cpu_time": 0.002}
    outcome = bench.decide(steady(CALL, figures=usual), steady(CALL, figures=usual | figures))
    assert outcome.verdict == verdict, outcome.reason


@pytest.mark.parametrize(
    ("call", "ratio", "verdict"),
    [(1e-4, 1.05, "unchanged"), (1e-4, 1.5, "regressed"), (1, 1.5, "inconclusive")],
)
def test_a_tail_has_a_threshold_of_its_own_and_needs_its_calls(bench, call, ratio, verdict):
    sides = (steady(call, figures={"latency_p90": call * each}) for each in (1, ratio))
    outcome = bench.decide(*sides, settings='gate = ["latency_p90"]\nmin_samples = 10')
    assert outcome.verdict == verdict, outcome.reason
    assert ("needs 64 calls in a launch" in str(outcome.reason)) == (verdict == "inconclusive")
    assert (case_exit_code(outcome, strict=False) == 4) == (verdict == "inconclusive")


def test_a_noisy_metric_has_three_times_its_threshold_as_its_ceiling(bench):
    side = steady(CALL, figures={"startup": 5, "cpu_time": CALL})
    changes = bench.decide(side, side, settings='cpu_threshold = "30%"').metrics
    ceilings = [changes[name].ceiling for name in ("latency", "startup", "cpu_time")]
    assert ceilings == pytest.approx([0.1, 0.6, 0.9])


def test_a_figure_that_only_one_launch_had_does_not_hold_a_case_up(bench):
    def side(observed):
        return steady(CALL, figures={"memory_growth": None if observed.launches else 0})(observed)

    outcome = bench.decide(side, side)
    assert (outcome.verdict, "memory_growth" in outcome.metrics) == ("unchanged", False)


def test_only_a_slower_start_gets_plain_launches_that_load_alone(bench):
    def plans(seconds):
        sides = (steady(CALL, figures={"startup": each}) for each in (1, seconds))
        bench.decide(*sides, server_seconds=1)
        return {(bool(e.plan.shortcuts), e.plan.loads_alone) for e in bench.launcher.history[1:]}

    assert (plans(1.1), plans(1.5)) == ({(True, False)}, {(False, True)})


@pytest.mark.parametrize(
    ("call", "figures", "metric", "verdict"),
    [
        (2, {"startup": 3, "cpu_time": 4}, "latency", "accepted"),
        (2, {"startup": 4}, "latency", "regressed"),
        (2, {"cpu_time": 6}, "latency", "regressed"),
        (1, {"cpu_time": 3}, "latency", "regressed"),
        (1, {"peak_rss": 150 * MIB, "call_memory": 150 * MIB}, "peak_rss", "accepted"),
        (1, {"peak_rss": 300 * MIB, "call_memory": 300 * MIB}, "peak_rss", "regressed"),
        (1, {"call_memory": 90 * MIB}, "latency", "regressed"),
    ],
)
def test_a_waiver_covers_what_its_metric_explains_of_others(bench, call, figures, metric, verdict):
    usual = {"startup": 2, "cpu_time": 2, "call_memory": 20 * MIB}
    waivers = [StoredWaiver(cases="a", metric=metric, up_to=1.1, reason="why")]
    sides = steady(1, figures=usual), steady(call, figures=usual | figures)
    assert bench.decide(*sides, waivers=waivers).verdict == verdict


@pytest.mark.parametrize(
    ("cold", "on_base", "verdict"),
    [
        (3, False, "regressed"),
        (1, False, "unchanged"),
        (0.01, False, "unchanged"),
        (1, True, "improved"),
    ],
)
def test_a_new_cache_is_judged_by_the_cold_calls(bench, cold, on_base, verdict):
    cached = Process(lambda n: CALL * (cold if n == 1 else 0.01), figures={"cpu_time": 0})
    base = steady(CALL, looks_cached=on_base, figures={"cpu_time": CALL})
    outcome = bench.decide(base, lambda _: replace(cached, looks_cached=True))
    assert outcome.verdict == verdict
    assert outcome.metrics["latency"].ratio == pytest.approx(0.01 if on_base else cold)


def test_a_wrong_output_ends_the_case_at_once_however_fast_it_is(bench):
    outcome = bench.decide(steady(CALL), steady(CALL / 2, output=2))
    assert (outcome.verdict, outcome.launches) == ("wrong", 1)
    assert "repeatable" not in outcome.reason


def test_only_outputs_that_vary_between_launches_are_said_to_be_random(bench):
    draws = itertools.count()
    outcome = bench.decide(steady(CALL), lambda side: steady(CALL, output=-next(draws))(side))
    assert "On HEAD, the outputs also differ" in outcome.reason
    assert "repeatable = false" in outcome.reason


@pytest.mark.parametrize(
    ("output", "verdict"),
    [
        ({"rows": [{"a": 1}], "version": 2}, "unchanged"),
        ({"rows": [{"a": 1, "b": {"c": [1, 2]}}]}, "unchanged"),
        ({"rows": [{"a": 2}], "version": 2}, "wrong"),
        ({"rows": [{"a": 1}, {"a": 1}]}, "wrong"),
        ({"rows": [{"b": 1}]}, "wrong"),
    ],
)
def test_a_new_key_is_a_note_but_a_lost_one_or_a_further_item_is_wrong(bench, output, verdict):
    outcome = bench.decide(steady(CALL, output={"rows": [{"a": 1}]}), steady(CALL, output=output))
    assert outcome.verdict == verdict
    assert verdict == "wrong" or "these outputs are new" in outcome.notes[0]


def test_a_broken_budget_fails_an_unchanged_case(bench):
    outcome = bench.decide(steady(CALL), steady(CALL), block='budget.latency = "5ms"')
    assert case_exit_code(outcome, strict=False) == 1
    assert "over its budget" in outcome.head.reason


@pytest.mark.parametrize("after", [0, 2])
@pytest.mark.parametrize("broken", ["the base", "HEAD"])
def test_a_side_that_fails_is_an_error_even_after_good_launches(bench, broken, after):
    sides = [failing(CaseError("out of order"), after), steady(CALL)]
    outcome = bench.decide(*sides[:: 1 if broken == "the base" else -1])
    assert (outcome.verdict, "out of order" in outcome.reason) == ("error", True)
    assert ("on the base" in outcome.reason) == (broken == "the base")


def test_a_base_that_is_set_up_wrongly_gets_no_second_try(bench):
    outcome = bench.decide(failing(SetupError("foreign code")), steady(CALL))
    assert outcome.reason == "the base cannot be trusted: foreign code"
    assert [len(each.sides) for each in bench.launcher.history] == [2, 1]


def test_sides_that_crowd_each_other_are_launched_apart_and_still_compared(bench):
    def head(side):
        if side.launches == 1 and len(bench.launcher.history) == 1:
            raise OutOfMemoryError("out of memory")
        return steady(2 * CALL)(side)

    for outcome, why in (
        (bench.decide(steady(CALL), head), "as a side failed while both were loaded"),
        (bench.decide(steady(CALL), steady(2 * CALL), fits_two=False), "do not fit in memory"),
    ):
        assert (outcome.verdict, why in outcome.notes[-1]) == ("regressed", True)


def test_launches_that_share_fork_servers_are_one_trial(bench):
    sides = scattered(CALL, 0.02), scattered(CALL, 0.02, seed=1)
    outcome = bench.decide(*sides, server_seconds=20, settings='compare_time = "10min"')
    assert outcome.launches > len(outcome.trials) == len(outcome.metrics["latency"].log_ratios)
    assert sum(each.plan.starts_trial for each in bench.launcher.history) == len(outcome.trials)


def after_trials(bench, count, base, head, **launcher):
    (case,) = bench.cases("a")
    scripted = ScriptedLauncher(lambda s: (head if bench.is_head(s) else base)(s), **launcher)
    trials = CaseTrials(bench.pair(case), scripted, ErrorBudget(40))
    for _ in range(count):
        trials.add(Company())
    return trials, scripted


def test_memory_that_scatters_counts_in_the_time_left_unless_the_case_fails_anyway(bench):
    def seconds_to_go(call, scatter):
        peaks = itertools.cycle([1 - scatter, 1, 1 + scatter])

        def head(side):
            return steady(call, figures={"peak_rss": 2**32 * next(peaks)})(side)

        trials, _ = after_trials(bench, 3, steady(0.1, figures={"peak_rss": 2**32}), head)
        return trials.seconds_to_go(Company())

    assert seconds_to_go(0.1, 0.025) > 5 * seconds_to_go(0.1, 0)
    assert seconds_to_go(0.13, 0.025) == seconds_to_go(0.13, 0)


@pytest.mark.parametrize(
    ("has_cpu_times", "load", "seconds"), [(False, 1.5, 1.5), (False, 60, 2), (True, 60, 0.15)]
)
def test_a_slow_load_earns_more_wall_times_up_to_min_time_a_side(
    bench, has_cpu_times, load, seconds
):
    sides = (steady(call, has_cpu_times=has_cpu_times) for call in (0.1, 0.13))
    _, launcher = after_trials(bench, 3, *sides, load_seconds=load)
    second, third = (each.plan.target.rule.fewest.seconds for each in launcher.history[1:])
    assert (second, third) == (min(seconds, 1), seconds)  # The first load says little of a fork's.


def test_a_launch_that_only_looks_for_rare_faults_is_as_long_as_the_others(bench):
    trials, launcher = after_trials(bench, 5, steady(0.01), steady(0.01), load_seconds=0.7)
    assert trials.evidence.changes["latency"].verdict == "unchanged"
    assert launcher.history[-1].plan.target.rule.fewest.seconds == pytest.approx(0.7)


def run_many(bench, heads, deadline=math.inf, **how):
    """Give the outcomes, and the cases in the order of their launches."""

    def start(side):
        base, head = heads[side.case.workload.name]
        return steady(head if bench.is_head(side) else base)(side)

    launcher, pairs = ScriptedLauncher(start), list(map(bench.pair, bench.cases(*heads)))
    found = map(outcome_of, Scheduler(launcher, ErrorBudget(16), **how).run(pairs, deadline))
    outcomes = {each.workload: each for each in found}
    return outcomes, [each.sides[0].case.workload.name for each in launcher.history]


CASES = {"dear": (10, 10), "cheap": (0.05, 0.05), "suspect": (0.1, 0.11), "worst": (0.1, 0.15)}


def test_every_case_gets_a_launch_and_then_the_suspects_go_first(bench, caplog):
    with caplog.at_level(logging.INFO, "perfsuite"):
        _, order = run_many(bench, CASES)
    assert order[:8] == [*CASES, "worst", "suspect", "cheap", "dear"]
    assert caplog.messages[0] == "round 1: 4 of 4 cases open"
    assert caplog.messages[1].startswith("round 2: 4 of 4 cases open, about ")
    assert run_many(bench, CASES, deadline=0)[1] == list(CASES)


def test_a_suspect_can_be_confirmed_before_any_other_case_is_launched_again(bench):
    outcomes, order = run_many(bench, CASES, confirms_first=True)
    launches = outcomes["suspect"].launches
    assert order[: 3 + launches] == ["dear", "cheap", *["suspect"] * launches, "worst"]
    assert [each.verdict for each in outcomes.values()] == ["regressed"] * 2 + ["unchanged"] * 2


def test_a_watcher_sees_each_interval_narrow_in_place_of_the_rounds(bench, caplog):
    seen = []
    with caplog.at_level(logging.INFO, "perfsuite"), watching(seen.append):
        run_many(bench, CASES)
    assert not caplog.messages
    assert [len(each.open) for each in (seen[0], seen[-1])] == [4, 1]
    worst = [case for each in seen for case in each.open if case.id == "worst-plain"]
    assert (worst[-1].metric, worst[-1].ratio) == ("latency", pytest.approx(1.5))
    widths = list(dict.fromkeys(e.interval[1] - e.interval[0] for e in worst if e.interval))
    assert widths[0] > 2 * widths[-1] > 0
    left = [each.seconds_left for each in seen if each.seconds_left]
    assert left[0] > 2 * left[-1]


def test_a_short_time_budget_goes_to_the_cases_that_it_can_finish(bench):
    outcomes, _ = run_many(bench, CASES, deadline=140)
    assert {name: each.verdict for name, each in outcomes.items()} == {
        "dear": "inconclusive",
        "cheap": "unchanged",
        "suspect": "regressed",
        "worst": "regressed",
    }
