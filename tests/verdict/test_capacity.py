"""The search, on queues that are worked out and not timed."""

import heapq
import math
from itertools import islice, pairwise
from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfsuite.measuring.drivers.typical_arrivals import typical_arrivals
from perfsuite.verdict.capacity import (
    NEAR,
    Search,
    Step,
    interval,
    is_hopeless,
    next_rates,
    starts_for,
)
from perfsuite.worker.drivers.arrivals import random_gaps

CALLS = 918


def times_of(arrivals, rate, service=1.0, servers=1):
    now, free, seconds = 0.0, [0.0] * servers, []
    for gap in islice(random_gaps(arrivals.seed), CALLS):
        now += gap / arrivals.mean_gap / rate
        heapq.heapreplace(free, end := max(now, free[0]) + service)
        seconds.append(end - now)
    return {"latency": seconds}


def capacity_of(arrivals, limits, **queue):
    search = Search(1, width=NEAR, lowest=0.01, highest=100)
    while rate := search.next_rate:
        search.add(Step.of(rate, times_of(arrivals, rate, **queue), limits, broke=False))
    return search.capacity


@pytest.fixture(scope="module")
def launches():
    return [typical_arrivals(CALLS, seed) for seed in range(3)]


def share_within(rate, limit):
    """Erlang's formula for one server whose calls all take 1 s."""
    wait = limit - 1
    terms = (
        (rate * (k - wait)) ** k / math.factorial(k) * math.exp(rate * (wait - k))
        for k in range(math.floor(wait) + 1)
    )
    return (1 - rate) * sum(terms)


@pytest.mark.parametrize(("rank", "limit"), [(99, 5), (99, 10), (99, 15), (90, 5)])
def test_it_is_within_5_percent_of_erlangs_formula(launches, rank, limit):
    from scipy.optimize import brentq

    true = brentq(lambda rate: share_within(rate, limit) - rank / 100, 0.01, 0.99)
    found = [capacity_of(each, {f"latency_p{rank}": limit}) for each in launches]
    assert median(found) == pytest.approx(true, rel=0.05)


@pytest.mark.parametrize("servers", [1, 8])
def test_a_loose_limit_gives_what_can_be_served_and_no_more(launches, servers):
    found = [capacity_of(each, {"latency_p99": 1e5}, servers=servers) for each in launches]
    assert median(found) == pytest.approx(servers, rel=0.05)


def test_the_tightest_limit_decides(launches):
    tight, loose = {"latency_mean": 2}, {"latency_p99": 30}
    assert capacity_of(launches[0], tight | loose) == capacity_of(launches[0], tight)


def test_the_same_arrivals_give_a_ratio_that_is_closer_than_either_figure(launches):
    for each in launches:
        before, after = (capacity_of(each, {"latency_p99": 10 * n}, service=n) for n in (1, 1.1))
        assert after / before == pytest.approx(1 / 1.1, rel=0.015)


@given(st.floats(0.001, 1000), st.lists(st.floats(-1, 5), min_size=60, max_size=60))
def test_whatever_its_steps_show_it_ends_within_its_range(start, slacks):
    search, left = Search(start, width=NEAR, lowest=0.1, highest=100), iter(slacks)
    while rate := search.next_rate:
        assert 0.1 <= rate <= 100
        search.add(Step(rate, {}, next(left)))
    if search.has_held and search.has_missed:
        assert search.steps[0].rate <= search.capacity <= search.steps[-1].rate * (1 + 1e-9)
        for low, high in pairwise(search.steps):
            assert low.holds == high.holds or high.rate < 1.01 * NEAR * low.rate
    else:
        assert {0.1, 100} & {each.rate for each in search.steps}


def test_a_slow_spell_that_both_sides_meet_cancels_even_where_they_fall_on_either_side():
    """The first step just holds for the base and just fails for HEAD. Then the machine slows."""
    searches = [
        Search(each, width=NEAR, lowest=1, highest=1000) for each in starts_for([[99], [101]])
    ]
    machine = iter([100, 80, 80, 80, 80, 80, 80])
    while rates := next_rates(searches):
        now = next(machine)
        for search, rate, own in zip(searches, rates, (1.001, 0.999), strict=True):
            search.add(Step(rate, {}, 5 * (now * own / rate - 1)))
    assert searches[1].capacity / searches[0].capacity == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("of_head", "ratio"),
    [([80], 1), ([30], 0.3), ([80, 110, 90], 1), ([91, 90, 89], 0.9), ([99, 99, 99], 1)],
)
def test_the_sides_start_apart_only_once_that_is_clear(of_head, ratio):
    base, head = starts_for([[100] * len(of_head), of_head])
    assert head / base == pytest.approx(ratio, abs=0.001)


def test_a_step_ends_early_only_when_no_later_call_could_save_it():
    limits = {"latency_p99": 1}
    assert not is_hopeless({"latency": [9] * 10}, limits, planned=1000)
    assert is_hopeless({"latency": [9] * 11}, limits, planned=1000)


def test_an_interval_needs_three_launches():
    assert interval([100, 101]) is None
    assert interval([98, 100, 102]) == pytest.approx((95.1, 105.1), abs=0.1)
