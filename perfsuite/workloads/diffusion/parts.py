"""A pipeline's models as components: modules from named tensors to named tensors.

The names are those of optimum's exports, so a saved ONNX pipeline fits the same stand-ins.
"""

from typing import Any

import torch

from perfsuite.sdk import Tensors, TorchModel
from perfsuite.workloads.diffusion.families import DECODER, DENOISER
from perfsuite.workloads.diffusion.loading import dtype_of, load_model, overflows_float16
from perfsuite.workloads.diffusion.lora_file import Lora
from perfsuite.workloads.diffusion.source import Source

ADDED_CONDITIONS = ("text_embeds", "time_ids")

_EXACT_INPUTS = frozenset({"timestep", "guidance", "time_ids", "img_ids", "txt_ids"})


def penultimate_name(config: Any) -> str:
    return f"hidden_states.{config.num_hidden_layers - 1}"


class _Part(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model


class _TextEncoder(_Part):
    def __init__(self, model: Any, outputs: list[str]) -> None:
        super().__init__(model)
        self._outputs = outputs

    def forward(self, **inputs: Any) -> Tensors:
        penultimate = penultimate_name(self.model.config)
        if self.model.config.model_type == "gemma2":
            inputs["use_cache"] = False  # a cache is not a tensor, and one pass has no use for it
        result = self.model(**inputs, output_hidden_states=penultimate in self._outputs)
        return {
            name: result.hidden_states[-2] if name == penultimate else result[name]
            for name in self._outputs
        }


class _Denoiser(_Part):
    def forward(self, **inputs: Any) -> Tensors:
        if added := {name: inputs.pop(name) for name in ADDED_CONDITIONS if name in inputs}:
            inputs["added_cond_kwargs"] = added
        return {"out_sample": self.model(**inputs, return_dict=False)[0]}


class _Decoder(_Part):
    def forward(self, latent_sample: Any) -> Tensors:
        return {"sample": self.model.decode(latent_sample, return_dict=False)[0]}


def load_part(
    source: Source, name: str, inputs: Tensors, outputs: list[str], dtype: str, lora: Lora | None
) -> TorchModel:
    own_dtype = dtype_of(source, name, dtype)
    if own_dtype != dtype:
        inputs = {k: v.float() if v.is_floating_point() else v for k, v in inputs.items()}
    model = load_model(source, name, own_dtype, lora)
    if name == DECODER:
        model.encoder = None  # or its weights would count as memory
    wrap = {DENOISER: _Denoiser, DECODER: _Decoder}.get(name)
    module = wrap(model) if wrap else _TextEncoder(model, outputs)
    return TorchModel(
        module.eval(),
        inputs,
        exact_inputs=_EXACT_INPUTS,
        overflows_float16=overflows_float16(source, name),
    )
