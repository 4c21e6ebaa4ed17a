import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfsuite.verdict.change_points import find_changes


def noisy(levels, seed, spread=0.01):
    return np.asarray(levels) * np.exp(
        spread * np.random.default_rng(seed).standard_normal(len(levels))
    )


def changes(values, **more):
    return find_changes(values, threshold=0.02, **more)


@given(st.integers(5, 300), st.integers(5, 300), st.sampled_from([0.8, 1.1, 3]), st.integers(0, 99))
def test_a_step_is_placed_and_sized(before, after, ratio, seed):
    (change,) = changes(noisy([1] * before + [ratio] * after, seed, 0.005))
    assert (change.index, change.ratio) == (before, pytest.approx(ratio, rel=0.015))


@pytest.mark.parametrize("length", [8, 30, 100, 1000])
@pytest.mark.parametrize("kind", ["normal", "heavy tails", "moods"])
def test_noise_alone_gives_none(kind, length):
    random, alarms = np.random.default_rng(length), 0
    for _ in range(200):
        noise = random.standard_t(2 if kind == "heavy tails" else 1000, length)
        if kind == "moods":
            noise = np.convolve(noise, [0.8, 0.5, 0.3], "same")
        alarms += bool(changes(np.exp(0.03 * noise), series=200))
    assert alarms <= (2 if kind == "moods" else 0)


@pytest.mark.parametrize("at", [[0], [25], [25, 26], [49], [48, 49]])
def test_an_outlier_is_not_a_change(at):
    values = noisy([1] * 50, 0)
    values[at] *= 3
    assert changes(values) == []


def test_a_change_that_was_undone_is_two():
    found = changes(noisy([1] * 400 + [1.1] * 12 + [1] * 400, 1))
    assert [(change.index, change.ratio > 1) for change in found] == [(400, True), (412, False)]


def test_exact_values_and_steps_under_the_threshold():
    assert changes([5.0] * 20) == changes([1] * 50 + [1.01] * 50) == []
    assert [change.index for change in changes([1] * 3 + [2] * 3)] == [3]


@pytest.mark.parametrize("spread", [0, 0.002, 0.01])
def test_slow_creep_adds_up(spread):
    found = changes(noisy(np.linspace(1, 1.1, 200), 2, spread))
    assert 1.05 < np.prod([change.ratio for change in found]) < 1.11
