import math
import random

import pytest

from perfsuite.verdict.creep import FALSE_ALARM_RATE, Chain, Link, verdict_on

ERROR = 0.003


def link(base, percent, head=None, **more):
    return Link(base, head or base + 1, math.log1p(percent / 100), ERROR**2, 6, **more)


def total(links, releases=()):
    return Chain.of(links, releases, max(each.head for each in links)).points[-1].net


def verdict(links, releases=()):
    return verdict_on(total(links, releases), 0.02, FALSE_ALARM_RATE)


def simulated(seed, count, percent):
    noise = random.Random(seed)
    return [link(n, percent + noise.gauss(0, 100 * ERROR)) for n in range(count)]


def test_50_merges_of_a_fifth_of_a_percent_are_a_creep():
    assert sum(verdict(simulated(seed, 50, 0.2)) == "creep" for seed in range(200)) >= 190


def test_200_harmless_merges_seldom_raise_an_alarm():
    assert sum(verdict(simulated(seed, 200, 0)) == "creep" for seed in range(500)) < 5


def test_a_release_starts_the_total_anew_and_a_waiver_is_left_out():
    links = [link(0, 9), link(1, 9, waiver="a larger model"), link(2, 0.5)]
    assert (verdict(links), verdict(links, {1})) == ("creep", "steady")
    assert total(links, {1}).worsening == pytest.approx(math.log(1.005))


def test_a_long_chain_is_unsure_until_it_is_compared_directly():
    links = [link(n, 0) for n in range(200)]
    assert verdict(links) == "unsure"
    assert verdict([*links, link(0, 0, 200)]) == "steady"
    assert verdict([*links, link(0, 4, 200)]) == "creep"


def test_a_gap_is_never_steady_and_a_direct_comparison_closes_it():
    links = [link(0, 0), link(2, 0)]
    assert (verdict(links), verdict([*links, link(0, 0, 3)])) == ("unsure", "steady")


def test_a_direct_comparison_does_not_count_what_was_accepted_on_the_way():
    assert verdict([link(0, 9, waiver="why"), link(1, 0), link(0, 9, 2)]) == "steady"
