"""The keys of a `transformers` workload, and the inputs that they and a model's config call for."""

from __future__ import annotations

import dataclasses
import inspect
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from perfsuite.errors import CaseError
from perfsuite.sdk.options import JOB, UNDER_TEST, Count, Doc
from perfsuite.workloads.hub import ModelOptions
from perfsuite.workloads.inputs import InputSpec

_DEFAULT_IMAGE_SIDE = 224
_DEFAULT_TOKENS = 128
_DEFAULT_AUDIO_SAMPLES = 16_000


@dataclass(frozen=True, kw_only=True)
class TransformersOptions(ModelOptions):
    architecture: Annotated[
        str | None, UNDER_TEST, Doc("The class. The default is the checkpoint's.")
    ] = None
    batch_size: Annotated[Count, JOB] = 1
    height: Annotated[Count | None, JOB] = None
    width: Annotated[Count | None, JOB] = None
    sequence_length: Annotated[Count | None, JOB, Doc("Tokens, or audio samples.")] = None
    inputs: Annotated[dict[str, InputSpec], JOB, Doc("Changes or adds inputs.")] = field(
        default_factory=dict
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_cycle_of("batch_size", "height", "width", "sequence_length")


def input_specs(module: Any, options: TransformersOptions, folder: Path) -> dict[str, InputSpec]:
    config = module.config
    batch = options.batch_size
    main = module.main_input_name
    _refuse_unused_sizes(options, main)
    specs = {}
    if main == "pixel_values":
        height, width = _image_size(options, config, folder)
        channels = getattr(config, "num_channels", 3)
        specs[main] = InputSpec(shape=[batch, channels, height, width])
    elif main == "input_ids":
        limit = getattr(config, "max_position_embeddings", None) or _DEFAULT_TOKENS
        shape: list[int | str] = [batch, options.sequence_length or min(_DEFAULT_TOKENS, limit)]
        vocabulary = config.get_text_config().vocab_size
        specs[main] = InputSpec(shape=shape, dtype="int64", high=vocabulary)
        specs["attention_mask"] = InputSpec(shape=shape, dtype="int64", dist="ones")
    elif main == "input_values":
        length = options.sequence_length or _DEFAULT_AUDIO_SAMPLES
        specs[main] = InputSpec(shape=[batch, length], dist="normal")
    elif main == "input_features" and (shape := _feature_shape(options, config)):
        specs[main] = InputSpec(shape=shape, dist="normal")
    elif main not in options.inputs:
        raise CaseError(f"{type(module).__name__} takes {main!r}. Set inputs.{main}.shape.")
    if takes(module, "decoder_input_ids"):
        specs["decoder_input_ids"] = InputSpec(shape=[batch, 1], dtype="int64", dist="zeros")
    for name, given in options.inputs.items():
        changes = {k: v for k, v in vars(given).items() if v != getattr(InputSpec(), k)}
        if given.value is not None:  # in place of the usual distribution
            changes["dist"] = given.dist
        specs[name] = dataclasses.replace(specs.get(name, given), **changes)
    return specs


def _refuse_unused_sizes(options: TransformersOptions, main: str) -> None:
    """Otherwise cases with different ids would measure the same thing."""
    for key in ["sequence_length"] if main == "pixel_values" else ["height", "width"]:
        if getattr(options, key):
            raise CaseError(f"{options.model} takes {main}, so `{key}` has no effect")


def _feature_shape(options: TransformersOptions, config: Any) -> list[int | str]:
    """Of a spectrogram. Empty where the config does not tell, or the matrix does."""
    batch, frames = options.batch_size, options.sequence_length
    if "input_features" in options.inputs and options.inputs["input_features"].shape:
        return []
    if bins := getattr(config, "num_mel_bins", None):  # as Whisper, which halves the frames
        return [batch, bins, frames or 2 * getattr(config, "max_source_positions", 1500)]
    keys = ("input_feat_per_channel", "feature_projection_input_dim")
    bins = next(filter(None, (getattr(config, key, None) for key in keys)), None)
    return [batch, frames or _DEFAULT_TOKENS, bins] if bins else []


def _image_size(options: TransformersOptions, config: Any, folder: Path) -> tuple[int, int]:
    size = getattr(config, "image_size", None)
    preprocessor = folder / "preprocessor_config.json"
    if size is None and preprocessor.is_file():
        size = json.loads(preprocessor.read_bytes()).get("size")
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    height, width = size if isinstance(size, list | tuple) else [size or _DEFAULT_IMAGE_SIDE] * 2
    return options.height or height, options.width or width


def takes(module: Any, parameter: str) -> bool:
    return parameter in inspect.signature(module.forward).parameters
