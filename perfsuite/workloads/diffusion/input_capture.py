"""Finds each component's real inputs, by running the pipeline once with noise for its models."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from perfsuite.base.tensors import to_numpy
from perfsuite.errors import CaseError
from perfsuite.sdk import Context, Tensors
from perfsuite.workloads.diffusion.assembly import assemble
from perfsuite.workloads.diffusion.families import CHECKER, DECODER, DENOISER
from perfsuite.workloads.diffusion.generation import Generation
from perfsuite.workloads.diffusion.options import DiffusionOptions
from perfsuite.workloads.diffusion.source import Source


def capture_inputs(
    source: Source, options: DiffusionOptions, context: Context, folder: Path
) -> dict[str, Any]:
    """Writes NAME.npz for each component that is called, and gives their signatures."""
    calls: dict[str, Any] = {}
    noise = torch.Generator().manual_seed(options.seed)

    def invoke(name: str, config: Any, inputs: Tensors, outputs: list[str]) -> Tensors:
        types = {
            key: [str(tensor.dtype).removeprefix("torch."), list(tensor.shape)]
            for key, tensor in inputs.items()
        }
        if name not in calls:
            calls[name] = {"inputs": types, "outputs": outputs}
            np.savez(folder / f"{name}.npz", **{k: to_numpy(v) for k, v in inputs.items()})
        elif [shape for _, shape in types.values()] != [
            shape for _, shape in calls[name]["inputs"].values()
        ]:
            raise CaseError(f"the pipeline calls {name} with more than one shape")
        return {
            key: torch.randn(_output_shape(name, key, config, inputs), generator=noise)
            for key in outputs
        }

    pipeline = assemble(source, options, lambda name, config: partial(invoke, name, config), "cpu")
    try:
        Generation(pipeline, options, context)()
    except (ValueError, RuntimeError) as error:
        raise CaseError(f"the {options.family} pipeline refuses this job: {error}") from error
    return calls


def _output_shape(component: str, output: str, config: Any, inputs: Tensors) -> tuple[int, ...]:
    if component == CHECKER:
        return inputs["images"].shape if output == "out_images" else (1,)
    if component == DENOISER:
        latent = inputs.get("sample", inputs.get("hidden_states"))
        packed = latent.dim() == 3
        return latent.shape if packed else (len(latent), config.out_channels, *latent.shape[2:])
    if component == DECODER:
        batch, _, height, width = inputs["latent_sample"].shape
        blocks = config.get("block_out_channels") or config.decoder_block_out_channels
        scale = 2 ** (len(blocks) - 1)
        return batch, 3, height * scale, width * scale
    batch, tokens = inputs["input_ids"].shape
    if output == "text_embeds":
        return batch, config.projection_dim
    return (batch, *([] if output == "pooler_output" else [tokens]), config.hidden_size)
