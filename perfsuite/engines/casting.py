"""Casts a torch model to an engine's dtype."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from perfsuite.sdk import TorchModel


def cast(model: TorchModel, dtype: str | None) -> TorchModel:
    """Integer inputs stay integers, and layers that the model keeps in float32 stay so."""
    import torch

    if dtype is None:
        return model
    if dtype == "float16" and model.overflows_float16:
        dtype = "float32"
    target = getattr(torch, dtype)
    inputs = {
        name: tensor.to(target)
        if tensor.is_floating_point() and name not in model.exact_inputs
        else tensor
        for name, tensor in model.inputs.items()
    }
    kept = {name: tensor.data for name, tensor in _kept_in_float32(model.module, dtype)}
    module = model.module.to(target)
    for name, tensor in _floats(module) if kept else ():
        if name in kept:
            tensor.data = kept[name].float()
    return dataclasses.replace(model, module=module, inputs=inputs)


def _kept_in_float32(module: Any, dtype: str) -> Iterator[tuple[str, Any]]:
    """The tensors that transformers' and diffusers' from_pretrained would not narrow to `dtype`."""
    if dtype not in ("float16", "bfloat16"):
        return
    for prefix, model in module.named_modules():
        always = getattr(model, "_keep_in_fp32_modules_strict", None) or ()
        usual = getattr(model, "_keep_in_fp32_modules", None) or ()
        is_of_transformers = hasattr(model, "_keep_in_fp32_modules_strict")
        layers = [*always, *(() if is_of_transformers and dtype == "bfloat16" else usual)]
        for name, tensor in _floats(model, prefix) if layers else ():
            if any(f".{layer}." in f".{name.removeprefix(prefix)}." for layer in layers):
                yield name, tensor


def _floats(module: Any, prefix: str = "") -> list[tuple[str, Any]]:
    tensors = [*module.named_parameters(prefix), *module.named_buffers(prefix)]
    return [(name, tensor) for name, tensor in tensors if tensor.is_floating_point()]
