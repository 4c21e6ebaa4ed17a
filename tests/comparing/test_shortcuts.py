"""Forks and slices are held to plain launches, on a scripted machine."""

import itertools
import random

import pytest
from support.scripted import MIB, Process, steady

from perfsuite.errors import CaseError
from perfsuite.measuring.shortcuts import FORKS, SLICES

CALL = 0.1
BOTH = (FORKS, SLICES)


def under(shortcut, changed, usual=None):
    """A side that behaves in another way in the launches that take the shortcut."""
    usual = usual or steady(CALL, figures={"peak_rss_second_call": 100 * MIB})
    return lambda side: (changed if shortcut in side.latest.shortcuts else usual)(side)


def crash(side):
    raise CaseError("it crashed")


def taken(bench):
    return [set(each.plan.shortcuts) for each in bench.launcher.history]


def test_a_case_whose_shortcuts_agree_has_one_plain_launch(bench):
    outcome = bench.decide(steady(CALL), steady(CALL * 1.5), offers=BOTH)
    assert taken(bench) == [set(), *[set(BOTH)] * (outcome.launches - 1)]
    assert outcome.notes == []


@pytest.mark.parametrize("guilty", BOTH)
@pytest.mark.parametrize("ratio", [1.04, 1.5])
def test_a_shortcut_that_hides_a_regression_is_dropped_with_its_samples(bench, guilty, ratio):
    head = under(guilty, steady(CALL), steady(CALL * ratio))
    outcome = bench.decide(steady(CALL), head, offers=BOTH)
    assert outcome.verdict == "regressed"
    assert outcome.metrics["latency"].ratio == pytest.approx(ratio)
    assert len(outcome.head.metrics["latency"].samples) == outcome.launches
    assert taken(bench)[-1] == set(BOTH) - {guilty}
    assert [note.partition(",")[0] for note in outcome.notes] == [f"{guilty} were dropped"]


@pytest.mark.parametrize(
    ("changed", "why"),
    [
        (steady(CALL / 2), "a call took"),
        (steady(CALL, output=2), "the outputs"),
        (steady(CALL, figures={"peak_rss_second_call": 50 * MIB}), "the peak memory"),
        (crash, "a launch failed with them: it crashed"),
    ],
)
def test_a_shortcut_that_changes_both_sides_alike_is_dropped_too(bench, changed, why):
    side = under(FORKS, changed)
    outcome = bench.decide(side, side, offers=[FORKS])
    assert (outcome.verdict, outcome.base.figure("latency", "min")) == ("unchanged", CALL)
    assert f"as {why}" in outcome.notes[0]


def test_a_doubt_is_settled_even_when_time_is_up(bench):
    head = under(FORKS, steady(CALL), steady(CALL * 3))
    outcome = bench.decide(steady(CALL), head, offers=[FORKS], load_seconds=10, deadline=13)
    assert (outcome.verdict, outcome.launches) == ("regressed", 3)


def test_a_second_look_clears_a_shortcut_of_one_odd_plain_launch(bench):
    def head(side):
        return steady(CALL * (1.5 if side.launches else 1.6))(side)

    outcome = bench.decide(steady(CALL), head, offers=BOTH)
    assert (taken(bench).count(set()), outcome.notes) == (2, [])


def test_outputs_that_differ_between_plain_launches_say_nothing_of_a_shortcut(bench):
    def side(observed):
        return steady(CALL, output=observed.launches)(observed)

    assert bench.decide(side, side, offers=BOTH).notes == []


def test_a_crash_that_a_plain_launch_has_too_is_an_error(bench):
    launches = itertools.count(1)

    def head(side):
        return steady(CALL / 100)(side) if next(launches) % 5 else crash(side)

    outcome = bench.decide(steady(CALL / 100), head, offers=BOTH, load_seconds=0.01)
    assert (outcome.verdict, outcome.reason) == ("error", "it crashed")


def test_the_noise_of_plain_calls_seldom_costs_another_plain_launch(bench):
    chance, more = random.Random(0), 0

    def side(observed):
        noise = 0.005 if observed.latest.shortcuts else 0.05
        return Process(lambda _: CALL * chance.lognormvariate(0, noise), has_cpu_times=True)

    for _ in range(20):
        assert bench.decide(side, side, offers=BOTH).notes == []
        more += taken(bench).count(set()) > 1
    assert more <= 2
