"""One call of a pipeline, as the options describe it."""

import inspect
from typing import Any

import diffusers
import numpy as np
import torch

from perfsuite.errors import CaseError, suggest
from perfsuite.sdk import Context, Tensors
from perfsuite.workloads.diffusion.options import (
    COMPANIONS,
    FLOW_EULER,
    LATENT,
    SCHEDULERS,
    DiffusionOptions,
)
from perfsuite.workloads.diffusion.rollout import RolloutScheduler
from perfsuite.workloads.diffusion.supplied import read_supplied

# The method of FLUX's pipeline that returns each, last of its values.
_MAKERS_OF_IDS = {"image_ids": "prepare_latents", "text_ids": "encode_prompt"}
_UPSCALING = 4


class Generation:
    def __init__(self, pipeline: Any, options: DiffusionOptions, context: Context) -> None:
        self.pipeline = pipeline
        self.options = options
        pipeline.set_progress_bar_config(disable=True)
        self._choose_scheduler()
        self._fixed = self._fixed_arguments()
        self.supplied = self._placed(read_supplied(options, context))
        self._extras: dict[str, Any] = {}
        for name in _MAKERS_OF_IDS.keys() & options.extra_outputs:
            self._keep_ids(name)

    def __call__(
        self, number: int = 0, inputs: Tensors | None = None, output_type: str | None = None
    ) -> dict[str, Any]:
        """Call `number` of the cycle through the prompts and their batches."""
        options, scheduler = self.options, self.pipeline.scheduler
        arguments = {**self._fixed, **self.supplied, **self._placed(inputs or {})}
        if output_type:
            arguments["output_type"] = output_type
        if "prompt_embeds" not in arguments:
            arguments |= _texts_of_call(options, number)
        elif options.family == "sana":
            arguments["negative_prompt"] = None  # its default, "", clashes with embeddings
        generator = self._generator(number, options.images_per_call(arguments))
        if options.solver:
            scheduler.begin(options.solver, options.rollout_noise, generator)
        result = {"images": self.pipeline(**arguments, generator=generator).images}
        if not options.solver:
            return result
        self._extras["sigmas"] = scheduler.sigmas[:-1]
        extras = {name: self._extras[name] for name in options.extra_outputs}
        return {**result, **scheduler.record(), **extras}

    def unrounded(self, number: int = 0, inputs: Tensors | None = None) -> dict[str, Any]:
        """With images as arrays of floats. In eight bits, NaN hides and rounding flips pixels."""
        return self(number, inputs, LATENT if self.options.output_type == LATENT else "np")

    def _generator(self, number: int, images: int) -> Any:
        """On the CPU, so that every engine and device gets the same noise."""
        seed = self.options.seed
        if not self.options.generator_per_sample:
            return torch.Generator().manual_seed(seed + number)
        return [torch.Generator().manual_seed(seed + number * images + n) for n in range(images)]

    def _keep_ids(self, name: str) -> None:
        make = getattr(self.pipeline, _MAKERS_OF_IDS[name])

        def make_and_keep(*args: Any, **kwargs: Any) -> Any:
            made = make(*args, **kwargs)
            self._extras[name] = made[-1]
            return made

        setattr(self.pipeline, _MAKERS_OF_IDS[name], make_and_keep)

    def _choose_scheduler(self) -> None:
        options, saved = self.options, self.pipeline.scheduler
        if options.solver:
            self.pipeline.scheduler = RolloutScheduler.from_config(saved.config)
        elif options.scheduler:
            chosen = getattr(diffusers, SCHEDULERS[options.scheduler])
            self.pipeline.scheduler = chosen.from_config(saved.config)

    def _fixed_arguments(self) -> dict[str, Any]:
        options, (height, width) = self.options, self.options.size
        steps = options.step_count
        arguments: dict[str, Any] = {
            "num_inference_steps": steps,
            "guidance_scale": options.guidance_scale,
            "num_images_per_prompt": options.images_per_prompt,
            "output_type": options.output_type,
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
        parameters = inspect.signature(getattr(diffusers, self.options.facts.pipeline).__call__)
        known = [n for n in parameters.parameters if n.endswith(("latents", "_embeds", "_mask"))]
        placed = {}
        for name, value in inputs.items():
            if name not in known:
                raise CaseError(f"there is no input {name!r}. {suggest(name, known)}")
            tensor = torch.as_tensor(value).to(self.pipeline.device)
            is_start = name == "latents" and self.options.family == "sdxl-refiner"
            dtype = getattr(torch, self.options.dtype) if tensor.is_floating_point() else None
            placed["image" if is_start else name] = tensor.to(dtype=dtype)
        return placed


def _texts_of_call(options: DiffusionOptions, number: int) -> dict[str, list[str]]:
    """Give the pipeline's arguments, each with a text for every row of the batch."""
    prompts, turn, size = options.prompt_list, number // options.batch_count, options.batch_size
    rows = [turn] * size
    if options.mix_prompts:
        rows = [(turn * size + row) % len(prompts) for row in range(size)]
    given = {"prompt": prompts, **{key: getattr(options, key) for key in COMPANIONS}}
    return {
        key: [texts if isinstance(texts, str) else texts[row] for row in rows]
        for key, texts in given.items()
        if texts is not None
    }
