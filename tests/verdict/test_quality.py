from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfsuite.matrix.tables import Tolerance
from perfsuite.verdict.outputs import Limits, first_difference
from perfsuite.verdict.quality import Pair, Score, judge_outputs

ROWS = np.random.default_rng(0).normal(size=(50, 384))
ROUNDED = ROWS + np.random.default_rng(1).normal(scale=0.12, size=ROWS.shape)


def judged(expected, actual, scores=None, **given):
    def outputs(array):
        return {"y": {"array": np.asarray(array, "float32"), "dtype": "float32"}}

    tolerance = Tolerance(**given)
    exact = partial(first_difference, limits=Limits(tolerance.rtol, tolerance.atol))
    pairs = [Pair("", outputs(expected), outputs(actual))]
    return judge_outputs(pairs, tolerance, exact, repeatable=True, scores=scores or {})


def test_a_cosine_passes_rounding_and_is_suggested_for_it():
    assert judged(ROWS, ROUNDED, cosine=0.98).problem is None
    assert judged(ROWS, ROUNDED).problem.endswith("set tolerance = { cosine = 0.99 }")
    assert "out of tolerance" in judged(ROWS, ROUNDED, cosine=0.98, rtol=1e-3).problem


@pytest.mark.parametrize("wrong", [2 * ROWS, ROWS[::-1]], ids=["scaled", "other"])
def test_it_is_not_suggested_for_what_is_no_rounding(wrong):
    assert "cosine" not in judged(ROWS, wrong).problem


@given(st.integers(0, 49), st.sampled_from(["noise", "zeros", "nan"]))
def test_one_bad_row_fails(row, kind):
    spoiled = ROUNDED.copy()
    spoiled[row] = {"noise": ROWS[row - 1], "zeros": 0, "nan": np.nan}[kind]
    problem = judged(ROWS, spoiled, cosine=0.98).problem
    assert ("NaN" if kind == "nan" else f"in row {row}") in problem


@pytest.mark.parametrize(
    ("expected", "actual"), [([[1], [2]], [[5], [9]]), (1, 5), (ROWS, ROWS[1:])]
)
@pytest.mark.parametrize("tolerance", [{"cosine": 0.9}, {"top1": 0.5}])
def test_what_has_no_rows_to_compare_is_still_checked(expected, actual, tolerance):
    assert judged(expected, actual, **tolerance).problem


def test_top1_is_the_share_of_rows_with_the_same_best_class():
    other = 3 * ROWS
    other[[4, 9], 0] = 99
    assert judged(ROWS, other, top1=0.96).figures == {"top1": 0.96}
    assert judged(ROWS, other, top1=0.96).problem is None
    assert "in 48 of 50 rows" in judged(ROWS, other, top1=0.97).problem


@pytest.mark.parametrize(
    ("better", "after", "passes"),
    [("higher", 0.89, True), ("higher", 0.88, False), ("lower", 0.1, True), ("lower", 0.92, False)],
)
def test_a_score_may_drop_so_far_in_its_direction(better, after, passes):
    found = judged(
        ROWS, ROWS[:3], {"m:f": Score(0.9, after)}, score="m:f", better=better, drop=0.01
    )
    assert (found.problem is None) == passes


@pytest.mark.parametrize(
    ("samples", "flipped", "passes"), [(20, 1, True), (2, 1, True), (20, 5, False), (3, 3, False)]
)
def test_one_flipped_sample_is_within_a_scores_interval(samples, flipped, passes):
    without_each = [-(flipped - (n < flipped)) / (samples - 1) for n in range(samples)]
    score = Score(1, 1 - flipped / samples).with_interval(without_each)
    assert (judged(ROWS, ROWS, {"m:f": score}, score="m:f").problem is None) == passes
