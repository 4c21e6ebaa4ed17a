"""One step of a flow-matching sampler, as a Gaussian. Works on arrays and on tensors."""

import math
from collections.abc import Sequence
from typing import Any


def step_distribution(
    solver: str,
    sigmas: Sequence[float],
    index: int,
    *,
    latent: Any,
    velocity: Any,
    noise_level: float,
    previous_clean: Any = None,
) -> tuple[Any, float]:
    """The mean and the standard deviation of the next latent."""
    now, then = sigmas[index], sigmas[index + 1]
    span = now - then
    euler = latent - span * velocity
    if solver == "dpm2":
        return _second_order(sigmas, index, latent, velocity, previous_clean, euler), 0.0
    if solver == "dpm1" or noise_level == 0:
        return euler, 0.0
    noise = latent + (1 - now) * velocity
    if solver == "ddim":
        kept = then * (1 - now) / (now * (1 - then))
        deviation = noise_level * then * math.sqrt(1 - kept**2)
        remaining = math.sqrt(max(0.0, then**2 - deviation**2))
        return (1 - then) * (latent - now * velocity) + remaining * noise, deviation
    diffusion = noise_level
    if solver == "flow":
        diffusion *= math.sqrt(now / (1 - (sigmas[1] if now >= 1 else now)))
    return euler - diffusion**2 * span / (2 * now) * noise, diffusion * math.sqrt(span)


def log_probability(sample: Any, mean: Any, deviation: float) -> Any:
    """For each row of the batch, the mean over its elements."""
    squares = ((sample - mean) ** 2).reshape(len(sample), -1).mean(1)
    return -squares / (2 * deviation**2) - math.log(deviation) - math.log(2 * math.pi) / 2


def _second_order(
    sigmas: Sequence[float], index: int, latent: Any, velocity: Any, previous_clean: Any, euler: Any
) -> Any:
    now, then = sigmas[index], sigmas[index + 1]
    if index == 0 or then == 0 or sigmas[index - 1] >= 1:  # there a step in log-SNR is infinite
        return euler
    before, here, after = (math.log((1 - sigma) / sigma) for sigma in sigmas[index - 1 : index + 2])
    change = latent - now * velocity - previous_clean
    return euler + (now - then) / now * (after - here) / (2 * (here - before)) * change
