"""Builds diffusers' pipeline around stand-ins, each of which hands its tensors to an engine."""

import contextlib
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import diffusers
import torch
import transformers
from diffusers.configuration_utils import FrozenDict

from perfsuite.errors import CaseError
from perfsuite.sdk import Tensors
from perfsuite.workloads.diffusion import seeded
from perfsuite.workloads.diffusion.families import CHECKER, DECODER, DENOISER
from perfsuite.workloads.diffusion.loading import dtype_of, load_model, read_config
from perfsuite.workloads.diffusion.options import DiffusionOptions
from perfsuite.workloads.diffusion.parts import penultimate_name
from perfsuite.workloads.diffusion.source import INDEX, Source, tokenizer_of
from perfsuite.workloads.hub import read_json

# From a component's inputs, and the names of the outputs that are needed, to its outputs.
Invoke = Callable[[Tensors, list[str]], Tensors]

_SWITCHED_OFF = ("add_watermarker", "requires_safety_checker")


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
    """Stands in for one saved as ONNX, which takes one image at a time, with channels last."""

    def forward(self, clip_input: Any, images: Any) -> tuple[Any, list[bool]]:
        checked, flagged = [], []
        for features, image in zip(clip_input.split(1), images.split(1), strict=True):
            inputs = {"clip_input": features, "images": image.permute(0, 2, 3, 1)}
            outputs = self._run(inputs, ["out_images", "has_nsfw_concepts"])
            checked.append(outputs["out_images"].permute(0, 3, 1, 2))
            flagged.append(bool(outputs["has_nsfw_concepts"]))
        return torch.cat(checked), flagged


def quieten() -> None:
    for library in (diffusers.utils, transformers.utils):
        library.logging.set_verbosity_error()
        library.logging.disable_progress_bar()


def assemble(
    source: Source,
    options: DiffusionOptions,
    invoke_for: Callable[[str, Any], Invoke],
    device: str,
) -> Any:
    """`invoke_for` takes a component's name and configuration."""
    family = source.family
    pipeline_type = getattr(diffusers, family.pipeline)
    parameters = dict(inspect.signature(pipeline_type).parameters)
    arguments: dict[str, Any] = {
        name: None for name, each in parameters.items() if each.default is each.empty
    }
    arguments |= _saved_helpers(source, list(parameters))
    arguments |= {name: False for name in _SWITCHED_OFF if name in parameters}
    for name in source.part_names():
        config = read_config(source, name)
        kind = {DENOISER: Denoiser, DECODER: Decoder}.get(name)
        # Other pipelines hand their VAE the denoiser's dtype, and widen it only there.
        is_wide = name in family.never_float16
        dtype = getattr(torch, dtype_of(source, name, options.dtype) if is_wide else options.dtype)
        part = (kind or TextEncoder)(config, invoke_for(name, config), dtype, device)
        if name == DECODER:
            part.one_by_one = options.decode_one_by_one
        elif name != DENOISER:
            part.is_projected = family.text_encoders[name].endswith("WithProjection")
            part.gives_pooled = family.pipeline == "FluxPipeline" and name == "text_encoder"
        arguments[{DENOISER: family.denoiser_folder, DECODER: "vae"}.get(name, name)] = part
    if source.has_onnx_checker:
        invoke, dtype = invoke_for(CHECKER, None), getattr(torch, options.dtype)
        arguments[CHECKER] = SafetyChecker(None, invoke, dtype, device)
        arguments["feature_extractor"] = _feature_extractor(source)
    return pipeline_type(**arguments)


def add_safety_checker(pipeline: Any, source: Source, options: DiffusionOptions) -> None:
    """It runs on torch, whatever the engine."""
    if options.is_seeded:
        checker, extractor = seeded.safety_checker(options.weights)
    else:
        checker, extractor = load_model(source, CHECKER, options.dtype), _feature_extractor(source)
    pipeline.safety_checker = checker.to(pipeline.device, getattr(torch, options.dtype))
    pipeline.feature_extractor = extractor


def _feature_extractor(source: Source) -> Any:
    return transformers.CLIPImageProcessor.from_pretrained(source.folder / "feature_extractor")


def _saved_helpers(source: Source, wanted: list[str]) -> dict[str, Any]:
    """Load the tokenizers, the schedulers and the plain settings."""
    helpers, tokenizers = {}, list(map(tokenizer_of, source.encoders))
    for name, entry in read_json(source.folder / INDEX).items():
        if name not in wanted:
            continue
        if not isinstance(entry, list):
            helpers[name] = entry
        elif entry[1] and (name in tokenizers or "scheduler" in name):
            library = transformers if name in tokenizers else diffusers
            try:
                helpers[name] = getattr(library, entry[1]).from_pretrained(source.folder / name)
            except Exception as error:  # the tokenizers library raises the base class
                cause = " ".join(str(error).split())[:300]
                raise CaseError(f"{source.folder / name} cannot be loaded: {cause}") from error
    return helpers
