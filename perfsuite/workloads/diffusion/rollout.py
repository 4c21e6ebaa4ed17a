"""A scheduler that samples as RL fine-tuning does, and keeps every latent and log-probability."""

from typing import Any

import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from diffusers.utils.torch_utils import randn_tensor

from perfsuite.workloads.diffusion.solvers import log_probability, step_distribution


class RolloutScheduler(FlowMatchEulerDiscreteScheduler):
    def begin(self, solver: str, noise_level: float, generator: Any) -> None:
        self._solver = solver
        self._noise_level = noise_level
        self._generator = generator
        self._latents: list[Any] = []  # in float32, whatever the model's dtype
        self._log_probs: dict[str, Any] = {}
        self._clean = None

    def step(self, model_output: Any, timestep: Any, sample: Any, **_: object) -> tuple[Any]:
        if not self._latents:
            self._latents.append(sample.float())
            self._levels = self.sigmas.tolist()
        index, latent, velocity = len(self._latents) - 1, self._latents[-1], model_output.float()
        following, deviation = step_distribution(
            self._solver,
            self._levels,
            index,
            latent=latent,
            velocity=velocity,
            noise_level=self._noise_level,
            previous_clean=self._clean,
        )
        if self._solver == "dpm2":
            self._clean = latent - self._levels[index] * velocity
        if deviation:  # without noise there is no density
            noise = randn_tensor(latent.shape, self._generator, latent.device, latent.dtype)
            mean, following = following, following + deviation * noise
            self._log_probs[str(index)] = log_probability(following, mean, deviation)
        self._latents.append(following)
        return (following.to(model_output.dtype),)

    def record(self) -> dict[str, Any]:
        """Latents as (batch, steps + 1, ...), and log-probabilities by step."""
        latents = {"latents": torch.stack(self._latents, dim=1)}
        return latents | ({"log_probs": self._log_probs} if self._log_probs else {})
