"""Casts a torch model to an engine's dtype."""

from __future__ import annotations

import dataclasses

from perfsuite.sdk import TorchModel


def cast(model: TorchModel, dtype: str | None) -> TorchModel:
    """Integer inputs stay integers."""
    import torch

    if dtype is None:
        return model
    target = getattr(torch, "float32" if dtype == "float16" and model.overflows_float16 else dtype)
    inputs = {
        name: tensor.to(target)
        if tensor.is_floating_point() and name not in model.exact_inputs
        else tensor
        for name, tensor in model.inputs.items()
    }
    return dataclasses.replace(model, module=model.module.to(target), inputs=inputs)
