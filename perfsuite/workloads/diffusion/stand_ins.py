"""What diffusers' pipeline finds in place of its models: each hands its tensors to an engine."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import torch
from diffusers.configuration_utils import FrozenDict

from perfsuite.sdk import Tensors
from perfsuite.workloads.diffusion.parts import penultimate_name

# From a component's inputs, and the names of the outputs that are needed, to its outputs.
Invoke = Callable[[Tensors, list[str]], Tensors]


class StandIn(torch.nn.Module):
    def __init__(self, config: Any, invoke: Invoke, dtype: Any, device: str) -> None:
        super().__init__()
        self.config = config
        self.dtype = dtype
        self.device = torch.device(device)
        self._invoke = invoke

    def _run(self, inputs: dict[str, Any], outputs: list[str]) -> dict[str, Any]:
        tensors = {name: value for name, value in inputs.items() if torch.is_tensor(value)}
        return {
            name: torch.as_tensor(value).to(self.device, self.dtype)
            for name, value in self._invoke(tensors, outputs).items()
        }


class _Encoded(SimpleNamespace):
    def __getitem__(self, index: int) -> Any:
        return (self.first,)[index]


class TextEncoder(StandIn):
    is_projected = False
    gives_pooled = False  # FLUX alone reads `pooler_output`

    def forward(
        self, input_ids: Any, attention_mask: Any = None, output_hidden_states: bool = False
    ) -> _Encoded:
        wanted = {"first": "text_embeds" if self.is_projected else "last_hidden_state"}
        if self.gives_pooled:
            wanted["pooled"] = "pooler_output"
        if output_hidden_states:
            wanted["hidden"] = penultimate_name(self.config)
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        outputs = self._run(inputs, list(wanted.values()))
        found = {role: outputs[name] for role, name in wanted.items()}
        return _Encoded(
            first=found["first"],
            pooler_output=found.get("pooled"),
            hidden_states=(found.get("hidden"), None),
        )


class Denoiser(StandIn):
    @property
    def add_embedding(self) -> Any:
        """SDXL checks the width of its added conditions here."""
        width = self.config.projection_class_embeddings_input_dim
        return SimpleNamespace(linear_1=SimpleNamespace(in_features=width))

    def cache_context(self, *_: object, **__: object) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def forward(self, *positional: Any, **named: Any) -> tuple[Any]:
        first = "sample" if "block_out_channels" in self.config else "hidden_states"
        added = named.pop("added_cond_kwargs", None) or {}
        inputs = {**dict(zip((first, "timestep"), positional, strict=False)), **named, **added}
        return (next(iter(self._run(inputs, ["out_sample"]).values())),)


class Decoder(StandIn):
    one_by_one = False

    def __init__(self, config: Any, invoke: Invoke, dtype: Any, device: str) -> None:
        # The component itself is kept in float32 where it must be.
        super().__init__(FrozenDict({**config, "force_upcast": False}), invoke, dtype, device)
        # The upscaler reads the dtype from this layer.
        self.post_quant_conv = torch.nn.ParameterList([torch.zeros(1, dtype=dtype)])

    def decode(self, latents: Any, **_: object) -> tuple[Any]:
        batches = latents.split(1) if self.one_by_one else [latents]
        images = [self._run({"latent_sample": each}, ["sample"])["sample"] for each in batches]
        return (torch.cat(images) if len(images) > 1 else images[0],)


class SafetyChecker(StandIn):
    """For one saved as ONNX, which takes one image at a time, with its channels last."""

    def forward(self, clip_input: Any, images: Any) -> tuple[Any, list[bool]]:
        checked, flagged = [], []
        for features, image in zip(clip_input.split(1), images.split(1), strict=True):
            inputs = {"clip_input": features, "images": image.permute(0, 2, 3, 1)}
            outputs = self._run(inputs, ["out_images", "has_nsfw_concepts"])
            checked.append(outputs["out_images"].permute(0, 3, 1, 2))
            flagged.append(bool(outputs["has_nsfw_concepts"]))
        return torch.cat(checked), flagged
