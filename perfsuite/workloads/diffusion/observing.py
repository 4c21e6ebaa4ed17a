"""Looks inside a pipeline during one call that is not timed."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch

from perfsuite.base.tensors import Leaves, portable, to_numpy
from perfsuite.errors import CaseError
from perfsuite.workloads.diffusion.families import CHECKER, DECODER, DENOISER, TEXT_ENCODERS
from perfsuite.workloads.diffusion.generation import Generation
from perfsuite.workloads.diffusion.options import ALL, LATENT

SCHEDULER = "scheduler"
# Past the first step, a value carries the errors of the steps before it, magnified by guidance.
_ACCUMULATED = 10

# Takes a stage's name, its function and its arguments, and makes the call.
Watch = Callable[..., Any]


@contextmanager
def watching(pipeline: Any, watch: Watch) -> Iterator[None]:
    denoiser = getattr(pipeline, "transformer", None) or pipeline.unet
    places = {
        name: (getattr(pipeline, name, None), "forward") for name in (*TEXT_ENCODERS, CHECKER)
    }
    places |= {DENOISER: (denoiser, "forward"), DECODER: (pipeline.vae, "decode")}
    places[SCHEDULER] = pipeline.scheduler, "step"
    present = {name: place for name, place in places.items() if place[0] is not None}
    for name, (owner, method) in present.items():
        original = getattr(owner, method)
        # Pipelines read the signature of `step`.
        vars(owner)[method] = functools.wraps(original)(functools.partial(watch, name, original))
    try:
        yield
    finally:
        for owner, method in present.values():
            del vars(owner)[method]


def time_stages(
    generation: Generation, synchronize: Callable[[], None]
) -> tuple[dict[str, float], Any]:
    """Seconds by stage, and the images."""
    seconds: dict[str, float] = defaultdict(float)

    def watch(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        synchronize()
        start = perf_counter()
        result = function(*args, **kwargs)
        synchronize()
        seconds[name] += perf_counter() - start
        return result

    with watching(generation.pipeline, watch):
        start = perf_counter()
        images = generation()["images"]
        total = perf_counter() - start
    return {**seconds, "other": total - sum(seconds.values())}, images


def keep_images(generation: Generation, first: Any, folder: Path) -> None:
    """Saves those that were asked for. `first` are the first call's.

    A call's noise is seeded by its number, so making it again gives the images that were timed,
    and none has to be written or held while time and memory are measured.
    """
    options = generation.options
    for call in range(options.calls_per_cycle if options.save_images == ALL else 1):
        is_at_hand = call == 0 and options.output_type in ("np", LATENT)
        images = to_numpy(first if is_at_hand else generation.unrounded(call)["images"])
        if not np.isfinite(images).all():  # a cast to uint8 would hide it
            raise CaseError("the images hold NaN or Inf. `perfsuite check` finds where it starts.")
        if options.save_images:
            stem = f"image-{call}" if options.save_images == ALL else "image"
            for number, image in enumerate(generation.pipeline.numpy_to_pil(images)):
                image.save(folder / f"{stem}-{number}.png")


def trace(generation: Generation) -> Leaves:
    """Every component's output and every step's latents, in order."""
    leaves: Leaves = {}
    calls: Counter[str] = Counter()
    decoded: list[Any] = []

    def keep(name: str, tensor: Any, *, exact_inputs: bool) -> None:
        # A copy, because some engines write their next result over this one.
        leaves[name] = portable(tensor.clone()) | {"slack": 1 if exact_inputs else _ACCUMULATED}

    def watch(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        number = calls[name]
        calls[name] += 1
        if name in (DENOISER, SCHEDULER):
            label = f"{'latents' if name == SCHEDULER else name} at step {number}"
            keep(label, result[0], exact_inputs=(name, number) == (DENOISER, 0))
        elif name == DECODER:
            decoded.append(args[0])
            keep(name, result[0], exact_inputs=False)
        elif name != CHECKER:
            label = f"{name} on the negative prompt" if number else name
            keep(label, result[0], exact_inputs=True)
            if kwargs.get("output_hidden_states"):
                keep(f"{label}, hidden state", result.hidden_states[-2], exact_inputs=True)
        return result

    with watching(generation.pipeline, watch):
        result = generation.unrounded()
    for step, values in result.get("log_probs", {}).items():
        keep(f"log-probability at step {step}", values, exact_inputs=True)
    for name in generation.options.extra_outputs:
        keep(name, result[name], exact_inputs=True)
    if generation.options.output_type == LATENT:
        keep("images", result["images"], exact_inputs=False)
        return leaves
    fixed = torch.randn(decoded[0].shape, generator=torch.Generator().manual_seed(0))
    alone = generation.pipeline.vae.decode(fixed.to(decoded[0]), return_dict=False)[0]
    keep(f"{DECODER} on fixed latents", alone, exact_inputs=True)
    leaves["images"] = portable(result["images"]) | {"image": True}
    return leaves
