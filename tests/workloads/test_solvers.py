import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfsuite.workloads.diffusion.solvers import log_probability, step_distribution

schedules = st.builds(
    lambda steps, shift: [shift * s / (1 + (shift - 1) * s) for s in np.linspace(1, 0, steps + 1)],
    st.integers(2, 30),
    st.integers(1, 5),
)


def step(solver, sigmas, index, latent, velocity, noise_level, previous=None):
    return step_distribution(
        solver,
        sigmas,
        index,
        latent=latent,
        velocity=velocity,
        noise_level=noise_level,
        previous_clean=previous,
    )


@given(schedules, st.data(), st.sampled_from(["flow", "dance", "ddim", "dpm1"]))
def test_as_the_noise_vanishes_every_first_order_solver_is_euler(sigmas, data, solver):
    index = data.draw(st.integers(0, len(sigmas) - 2))
    mean, deviation = step(solver, sigmas, index, 0.3, -1.7, 1e-7)
    assert mean == pytest.approx(0.3 + 1.7 * (sigmas[index] - sigmas[index + 1]))
    assert deviation < 1e-5


@given(schedules, st.floats(0.1, 1))
def test_ddim_keeps_the_marginal_of_the_next_level(sigmas, noise_level):
    for index, (now, then) in enumerate(itertools.pairwise(sigmas)):
        # Clean data of 0 and noise of 1, so the mean is what remains of the noise.
        mean, deviation = step("ddim", sigmas, index, now, 1.0, noise_level)
        assert math.hypot(mean, deviation) == pytest.approx(then, abs=1e-9)


@pytest.mark.parametrize(
    ("solver", "index", "expected"),
    [
        # By the definitions, for a latent of 1, a velocity of 2 and a noise level of 0.7.
        ("flow", 0, (0.6 - 0.49 * 5 * 0.2 / 2, 0.7 * math.sqrt(5 * 0.2))),
        ("flow", 1, (0.4 - 0.49 * 4 * 0.3 * 1.4 / 1.6, 1.4 * math.sqrt(0.3))),
        ("dance", 1, (0.4 - 0.49 * 0.3 * 1.4 / 1.6, 0.7 * math.sqrt(0.3))),
    ],
)
def test_worked_steps(solver, index, expected):
    assert step(solver, [1, 0.8, 0.5, 0], index, 1.0, 2.0, 0.7) == pytest.approx(expected)


@given(st.floats(0.01, 3), st.integers(0, 100))
def test_the_expected_log_probability(deviation, seed):
    sample = deviation * np.random.default_rng(seed).standard_normal((2, 50, 1000))
    expected = -0.5 - math.log(deviation) - math.log(2 * math.pi) / 2
    assert log_probability(sample, 0, deviation) == pytest.approx([expected] * 2, abs=0.02)


def test_dpm2_converges_at_second_order_on_a_flow_with_a_known_solution():
    def spread(sigma):  # of the latent, for standard normal data
        return math.hypot(sigma, 1 - sigma)

    def error(solver, steps):
        sigmas, latent, clean = np.linspace(0.8, 0.4, steps + 1), spread(0.8), None
        for index, sigma in enumerate(sigmas[:-1]):
            velocity = (2 * sigma - 1) / spread(sigma) ** 2 * latent
            following, _ = step(solver, sigmas, index, latent, velocity, 0, clean)
            latent, clean = following, latent - sigma * velocity
        return abs(latent - spread(0.4))

    assert error("dpm1", 20) / error("dpm1", 80) < 5 < 12 < error("dpm2", 20) / error("dpm2", 80)
