"""One call of a pipeline, as the options describe it."""

from __future__ import annotations

import inspect
from typing import Any

import diffusers
import numpy as np
import torch

from perfsuite.base import paths
from perfsuite.errors import CaseError, suggest
from perfsuite.sdk import Context, Tensors
from perfsuite.workloads.diffusion.options import FLOW_EULER, SCHEDULERS, DiffusionOptions
from perfsuite.workloads.diffusion.rollout import RolloutScheduler
from perfsuite.workloads.inputs import read_array

_UPSCALING = 4


class Generation:
    def __init__(self, pipeline: Any, options: DiffusionOptions, context: Context) -> None:
        self.pipeline = pipeline
        self._options = options
        pipeline.set_progress_bar_config(disable=True)
        self._choose_scheduler()
        self._fixed = self._fixed_arguments()
        self.supplied = self._placed(_read_supplied(options, context))

    def __call__(self, number: int = 0, inputs: Tensors | None = None) -> dict[str, Any]:
        """Call `number` of the cycle through the prompts and their batches."""
        options = self._options
        prompt = options.prompt_list[number // options.batch_count]
        # On the CPU, so that every engine and device gets the same noise.
        generator = torch.Generator().manual_seed(options.seed + number)
        arguments = {**self._fixed, **self.supplied, **self._placed(inputs or {})}
        if "prompt_embeds" not in arguments:
            texts = {"prompt": prompt, "negative_prompt": options.negative_prompt}
            texts |= {"prompt_2": options.prompt_2, "prompt_3": options.prompt_3}
            arguments |= {k: [v] * options.batch_size for k, v in texts.items() if v is not None}
        elif options.family == "sana":
            arguments["negative_prompt"] = None  # its default, "", clashes with embeddings
        if options.solver:
            self.pipeline.scheduler.begin(options.solver, options.rollout_noise, generator)
        result = {"images": self.pipeline(**arguments, generator=generator).images}
        return result | self.pipeline.scheduler.record() if options.solver else result

    def _choose_scheduler(self) -> None:
        options, saved = self._options, self.pipeline.scheduler
        if options.solver:
            self.pipeline.scheduler = RolloutScheduler.from_config(saved.config)
        elif options.scheduler:
            chosen = getattr(diffusers, SCHEDULERS[options.scheduler])
            self.pipeline.scheduler = chosen.from_config(saved.config)

    def _fixed_arguments(self) -> dict[str, Any]:
        options, (height, width) = self._options, self._options.size
        steps = options.step_count
        arguments: dict[str, Any] = {
            "num_inference_steps": steps,
            "guidance_scale": options.facts.guidance
            if options.guidance is None
            else options.guidance,
            "num_images_per_prompt": options.images_per_prompt,
            "output_type": "np",
        }
        if options.sequence_length:
            arguments["max_sequence_length"] = options.sequence_length
        seeded = torch.Generator().manual_seed(options.seed)
        if options.family == "upscaler":
            shape = (options.batch_size, 3, height // _UPSCALING, width // _UPSCALING)
            noise = 20 if options.noise_level is None else int(options.noise_level)
            return arguments | {"image": torch.rand(shape, generator=seeded), "noise_level": noise}
        if options.family == "sdxl-refiner":  # it starts from the base model's latents
            scale = self.pipeline.vae_scale_factor
            shape = (options.batch_size, 4, height // scale, width // scale)
            image = torch.randn(shape, generator=seeded)
            return arguments | {"image": image, "strength": options.refiner_strength}
        if options.family == "sana":
            # Binning would change the size, and the instruction the text encoder's shape.
            arguments |= {"use_resolution_binning": False, "complex_human_instruction": None}
            if options.solver or options.scheduler == FLOW_EULER:
                arguments["sigmas"] = np.linspace(1, 1 / steps, steps).tolist()
        return arguments | {"height": height, "width": width}

    def _placed(self, inputs: Tensors) -> dict[str, Any]:
        if not inputs:
            return {}
        parameters = inspect.signature(getattr(diffusers, self._options.facts.pipeline).__call__)
        known = [n for n in parameters.parameters if n.endswith(("latents", "_embeds", "_mask"))]
        placed = {}
        for name, value in inputs.items():
            if name not in known:
                raise CaseError(f"there is no input {name!r}. {suggest(name, known)}")
            tensor = torch.as_tensor(value).to(self.pipeline.device)
            is_start = name == "latents" and self._options.family == "sdxl-refiner"
            dtype = getattr(torch, self._options.dtype) if tensor.is_floating_point() else None
            placed["image" if is_start else name] = tensor.to(dtype=dtype)
        return placed


def _read_supplied(options: DiffusionOptions, context: Context) -> dict[str, Any]:
    supplied = {}
    if options.embeddings:
        path = paths.require(context.root, options.embeddings)
        try:
            supplied = dict(np.load(path, allow_pickle=False).items())
        except Exception as error:  # numpy passes on zipfile's and others' errors
            raise CaseError(f"{path} is not a readable .npz file: {error}") from error
        if "prompt_embeds" not in supplied:
            raise CaseError(f"{path} has no prompt_embeds, only: {', '.join(supplied)}")
    if options.latents:
        supplied["latents"] = read_array(paths.require(context.root, options.latents))
    return supplied
