"""A pipeline's models as components: modules from named tensors to named tensors.

The names are those of optimum's exports, so a saved ONNX pipeline fits the same stand-ins.
"""

from __future__ import annotations

import inspect
from typing import Any

import diffusers
import torch
import transformers
from diffusers.configuration_utils import FrozenDict

from perfsuite.errors import CaseError
from perfsuite.sdk import Tensors, TorchModel
from perfsuite.workloads.diffusion.families import DECODER, DENOISER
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


def _model_type(source: Source, name: str) -> Any:
    family = source.family
    if name in family.text_encoders:
        return getattr(transformers, family.text_encoders[name])
    return getattr(diffusers, family.denoiser if name == DENOISER else family.vae)


def read_config(source: Source, name: str) -> Any:
    model_type = _model_type(source, name)
    if name in source.family.text_encoders:
        return model_type.config_class.from_pretrained(source.part(name))
    # A checkpoint lacks the keys that diffusers has gained since it was saved.
    parameters = inspect.signature(model_type.__init__).parameters
    defaults = {key: each.default for key, each in parameters.items() if key != "self"}
    return FrozenDict(defaults | model_type.load_config(source.part(name)))


def load_part(
    source: Source, name: str, inputs: Tensors, outputs: list[str], dtype: str
) -> TorchModel:
    overflows = name == DECODER and source.family.upcasts_vae
    overflows = overflows and read_config(source, name).force_upcast
    if overflows and dtype == "float16":
        dtype, inputs = "float32", {key: tensor.float() for key, tensor in inputs.items()}
    model, report = _model_type(source, name).from_pretrained(
        source.part(name), torch_dtype=getattr(torch, dtype), output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):  # they would be drawn anew in every worker
        raise CaseError(f"{source.part(name)} lacks {len(missing)} weights, such as {missing[0]}")
    if name == DECODER:
        model.encoder = None  # or its weights would count as memory
    wrap = {DENOISER: _Denoiser, DECODER: _Decoder}.get(name)
    # Without accelerate, diffusers leaves the weights as they were saved.
    module = wrap(model).to(getattr(torch, dtype)) if wrap else _TextEncoder(model, outputs)
    return TorchModel(
        module.eval(), inputs, exact_inputs=_EXACT_INPUTS, overflows_float16=overflows
    )
