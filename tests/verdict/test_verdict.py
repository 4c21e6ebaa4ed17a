import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfsuite.verdict.intervals import paired
from perfsuite.verdict.judge import ErrorBudget, judge
from perfsuite.verdict.metric import Rules, Thresholds
from perfsuite.verdict.outputs import Limits, first_difference
from perfsuite.verdict.pairs import launch_ratio
from perfsuite.worker.messages import Timing


def verdict(ratios, unit="s", threshold=0.02):
    estimate = paired([math.log(ratio) for ratio in ratios])
    return judge(estimate, unit=unit, threshold=threshold, budget=ErrorBudget(1)).verdict


@pytest.mark.parametrize(
    ("ratios", "unit", "expected"),
    [
        ([1.5, 1.51, 1.49, 1.5], "s", "regressed"),
        ([1.5, 1.51, 1.49, 1.5], "1/s", "improved"),
        ([0.5, 0.51, 0.49, 0.5], "1/s", "regressed"),
        ([1.01, 1.0101, 1.0099, 1.01], "s", "unchanged"),
        ([0.8, 1.3, 1.0, 1.1], "s", "inconclusive"),
        ([9, 9], "s", "inconclusive"),
    ],
)
def test_verdicts(ratios, unit, expected):
    assert verdict(ratios, unit) == expected


@given(st.lists(st.floats(0.1, 10), min_size=3, max_size=12))
def test_swapping_the_sides_mirrors_a_change(ratios):
    swapped = verdict([1 / ratio for ratio in ratios], threshold=0.0213)
    assert (verdict(ratios, threshold=0.0213) == "regressed") == (swapped == "improved")


def test_memory_must_also_pass_the_floor():
    assert Rules("B").smallest_change(Thresholds(0.02, 4e6, 0.1), 20e6) == 0.2
    assert Rules("B").smallest_change(Thresholds(0.02, 4e6, 0.1), 20e9) == 0.02
    assert Rules("s").smallest_change(Thresholds(0.02, 4e6, 0.1), 1) == 0.02


def test_a_rare_slow_call_shows_in_the_total_and_not_in_the_typical_ratio():
    ratio = launch_ratio([(Timing(1), Timing(11 if n == 0 else 1)) for n in range(10)])
    assert (ratio.typical, ratio.total) == (0, pytest.approx(math.log(2)))


def test_time_taken_by_neighbours_is_left_out():
    chance = random.Random(0)
    pairs = [(Timing(1 + chance.random(), 1), Timing(2 + chance.random(), 2)) for _ in range(10)]
    assert launch_ratio(pairs).typical == pytest.approx(math.log(2))


def test_a_pools_waits_for_a_core_are_left_out_and_its_stalls_are_not():
    def turn(own, waited):
        return Timing(own + waited, queued=waited)

    pairs = [(turn(1, n % 4 == 1), turn(1, n % 5 == 2)) for n in range(20)]
    assert launch_ratio(pairs).total == 0
    pairs[7] = (turn(1, 0), turn(3, 1))
    assert launch_ratio(pairs).total == pytest.approx(math.log(1.1))


def test_a_wait_in_every_call_counts_as_the_codes_own():
    pairs = [(Timing(1 + (n == 3), queued=n == 3), Timing(2, queued=1)) for n in range(10)]
    assert launch_ratio(pairs).total == pytest.approx(math.log(2))


def test_threads_that_wait_together_do_not_make_a_call_faster_than_any():
    pairs = [(Timing(1), Timing(2, queued=4) if n == 3 else Timing(1)) for n in range(10)]
    assert launch_ratio(pairs).total == 0


def outputs(values, dtype="float32"):
    return {"y": {"array": np.array(values, dtype), "dtype": dtype}}


@pytest.mark.parametrize(
    ("expected", "actual", "complaint"),
    [
        (outputs([1, 2]), outputs([1.00001, 2]), None),
        (outputs([1, 2], "float16"), outputs([1.003, 2], "float16"), None),
        (outputs([np.nan, np.inf]), outputs([np.nan, np.inf]), None),
        (outputs([]), outputs([]), None),
        (outputs([1, 2]), outputs([1, 2.01]), "the worst, [1], is 2.01"),
        (outputs([1e9, 1, 1]), outputs([1e9, 2, 1]), "1 of 3 elements"),
        (outputs([1e-9, 2e-9]), outputs([0, 0]), "out of tolerance"),
        (outputs([1, np.nan]), outputs([np.nan, 1]), "NaN or Inf"),
        (outputs([np.inf]), outputs([-np.inf]), "NaN or Inf"),
        (outputs([1, 2]), outputs([[1, 2]]), "shape"),
        (outputs([1, 2]), outputs([1, 2], "float16"), "float16, not float32"),
        (outputs([2**60], "int64"), outputs([2**60 + 1], "int64"), "differs"),
        ({"y": {"value": "a"}}, {"y": {"value": "b"}}, "differs"),
        ({"y": {"value": 1}}, {"y": {"value": None}}, "None, not int"),
        (outputs([1]), {}, "missing"),
    ],
)
def test_outputs(expected, actual, complaint):
    found = first_difference(expected, actual, Limits())
    assert found is None if complaint is None else complaint in found


def test_an_output_that_is_not_repeatable_must_still_be_finite():
    loose = Limits(repeatable=False)
    assert first_difference(outputs([1, 2]), outputs([5, 6, 7]), loose) is None
    assert "NaN" in first_difference(outputs([1, 2]), outputs([np.nan, 2]), loose)


def test_the_base_may_declare_a_coarser_precision_and_head_may_not():
    exact, rounded = outputs([1, 2]), outputs([1.001, 2])
    rounded["y"]["precision"] = "float16"
    assert first_difference(rounded, exact, Limits()) is None
    assert "out of tolerance" in first_difference(exact, rounded, Limits())
