"""Adds a LoRA to a torch model, with plain layers that every exporter can trace."""

from typing import Any

import torch
from safetensors.torch import load_file

from perfsuite.errors import CaseError
from perfsuite.workloads.diffusion.lora_file import Lora


class _LowRank(torch.nn.Module):
    def __init__(self, layer: Any, down: Any, up: Any, scale: float) -> None:
        super().__init__()
        self.down, self.up = (
            torch.nn.Parameter(each.to(layer.weight), requires_grad=False) for each in (down, up)
        )
        self._scale = scale
        self._window = (layer.stride, layer.padding) if down.dim() == 4 else None

    def forward(self, features: Any) -> Any:
        functions = torch.nn.functional
        if self._window:
            narrow = functions.conv2d(features, self.down, None, *self._window)
            return functions.conv2d(narrow, self.up) * self._scale
        return functions.linear(functions.linear(features, self.down), self.up) * self._scale


def adapt(model: Any, name: str, lora: Lora) -> None:
    """`name` is the model's as a component."""
    if name not in lora.updates:
        return
    tensors = load_file(lora.path)
    # transformers 5 drops this prefix from the layers of some CLIP models.
    layers = {key.removeprefix("text_model."): each for key, each in model.named_modules()}
    for update in lora.updates[name]:
        layer = layers.get(update.layer.removeprefix("text_model."))
        down, up = tensors[update.down], tensors[update.up]
        is_adaptable = isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)
        shape = [len(up), *down.shape[1:]]
        if layer is None or not is_adaptable or list(layer.weight.shape) != shape:
            raise CaseError(
                f"{lora.path} is for another model: this {name} has no layer {update.layer} "
                f"of shape {shape}"
            )
        if lora.is_fused:
            change = (up.float().flatten(1) @ down.float().flatten(1)).view(shape) * update.scale
            layer.weight.data = (layer.weight.data + change).to(layer.weight.dtype)
        else:
            layer.lora = _LowRank(layer, down, up, update.scale)
            layer.register_forward_hook(_add_low_rank)


def _add_low_rank(layer: Any, inputs: tuple[Any, ...], output: Any) -> Any:
    return output + layer.lora(inputs[0])
