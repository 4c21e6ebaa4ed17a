"""One forward pass of a transformers model, by hub id or folder."""

import dataclasses
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from perfsuite.base import paths
from perfsuite.base.files import digest_files
from perfsuite.base.libraries import import_library, library_stamp
from perfsuite.errors import CaseError, suggest
from perfsuite.sdk.components import Component, PythonComponent, Tensors, TensorType, TorchModel
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.options import JOB, UNDER_TEST, Count, Doc
from perfsuite.sdk.samples.folders import MediaFile
from perfsuite.sdk.samples.tensors import require_range
from perfsuite.workloads import hub, language_files
from perfsuite.workloads.detr_backbone import use_builtin_resnet
from perfsuite.workloads.hub import ModelOptions
from perfsuite.workloads.inputs import InputSpec, draw_inputs
from perfsuite.workloads.media import MediaProcessor, processor_folder
from perfsuite.workloads.traffic import Size, TrafficWorkload

_DEFAULT_IMAGE_SIDE = 224
_DEFAULT_TOKENS = 128
_DEFAULT_AUDIO_SAMPLES = 16_000
_MAIN_INPUTS = {"input_ids", "pixel_values", "input_values", "input_features"}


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


class TransformersWorkload(TrafficWorkload[TransformersOptions]):
    options_type = TransformersOptions
    provides = ("python",)

    _folder: Path

    def probe(self) -> None:
        options = self.options
        import_library("transformers", extra="transformers", error=CaseError)
        if not (
            hub.local_folder(options.model, self.context)
            or hub.cached_snapshot(options.model, options.revision)
        ):
            self.context.emit("note", f"{options.model} is not cached: the first run needs the Hub")

    def prepare(self) -> Prepared:
        folder = hub.fetch(self.options.model, self.options.revision, self.context)
        if not (folder / "config.json").is_file() or not hub.weight_files(folder):
            raise CaseError(f"{folder} needs config.json and weights, as save_pretrained writes")
        self._folder = folder
        prepared = super().prepare() | {"folder": str(folder)}
        if self.options.cycle:  # a worker that runs an export has no module to ask
            module = self._load_module()
            specs = (self._input_specs(module, size) for size in self.options.sizes)
            prepared["specs"] = [{k: vars(spec) for k, spec in each.items()} for each in specs]
        options, samples = self.options, self.dataset if self.options.dataset else ()
        # A folder's samples are all of one kind, so the first speaks for them.
        if options.dataset and isinstance(self.dataset[0].value, MediaFile):
            home = processor_folder(options.model, options.revision, self.context)
            prepared["processor"] = str(home)
        elif any(self.of_sample(each, self._text) is not None for each in samples):
            home = language_files.without_weights(options.model, options.revision, self.context)
            prepared["tokenizer"] = str(language_files.tokenizer_file(home, self.context))
        return prepared

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        self._folder = Path(prepared["folder"])
        self._prepared = prepared
        return {"model": PythonComponent(self._build, self._identity, is_dynamic=self.varies)}

    def inputs_of_sample(self, value: Any) -> Tensors:
        if isinstance(value, MediaFile):
            value = self._media.inputs(value)
        elif "input_ids" in self.inputs() and (text := self._text(value)) is not None:
            encoding = self._tokenizer.encode(text)
            value = {
                "input_ids": encoding.ids,
                "attention_mask": encoding.attention_mask,
                "token_type_ids": encoding.type_ids,
            }
        inputs = super().inputs_of_sample(value)
        if "input_ids" in inputs and (tokens := self._config.get("vocab_size")):
            require_range("input_ids", inputs["input_ids"], 0, tokens - 1)
        return inputs

    def inputs_of_size(self, index: int) -> Tensors:
        return self._of_sizes[index]

    def items_per_call(self) -> float:
        return self.mean_batch_size if self.varies else self.options.batch_size

    def _text(self, value: Any) -> str | None:
        has_own_inputs = isinstance(value, dict) and "text" not in value and _MAIN_INPUTS & {*value}
        return None if has_own_inputs else self.text_of(value, "text")

    @cached_property
    def _config(self) -> dict[str, Any]:
        return language_files.read_config(self._folder)

    @cached_property
    def _media(self) -> MediaProcessor:
        return MediaProcessor(Path(self._prepared["processor"]))

    @cached_property
    def _of_sizes(self) -> list[Tensors]:
        tables = self._prepared["specs"]
        return [self._draw({k: InputSpec(**spec) for k, spec in each.items()}) for each in tables]

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = language_files.load_tokenizer(Path(self._prepared["tokenizer"]))
        room = language_files.context_length(self._config)
        if longest := self.options.sequence_length or room:
            tokenizer.enable_truncation(longest)
        return tokenizer

    def model_files(self) -> list[Path]:
        return [self._folder / "config.json", *hub.weight_files(self._folder)]

    def _identity(self) -> object:
        options = dataclasses.asdict(self.options)
        given = [spec.file for spec in self.options.inputs.values() if spec.file]
        return {
            "options": {
                k: v for k, v in options.items() if k not in ("model", "revision", "repeatable")
            },
            "files": digest_files(
                [
                    *self.model_files(),
                    *self._folder.glob("preprocessor_config.json"),
                    *(paths.require(self.context.root, name) for name in given),
                ]
            ),
            "code": digest_files(sorted(Path(__file__).parent.glob("*.py"))),
            "transformers": library_stamp("transformers"),
        }

    def _build(self) -> TorchModel:
        torch = import_library("torch", extra="transformers", error=CaseError)
        module = self._load_module()
        arrays = self._draw(self._input_specs(module, self.options.largest))
        # A key-value cache is not a tensor, and one forward pass has no use for it.
        fixed = {"use_cache": False} if _takes(module, "use_cache") else {}
        return TorchModel(
            module,
            {name: torch.from_numpy(array) for name, array in arrays.items()},
            lambda inputs: ((), {**inputs, **fixed}),
        )

    def _draw(self, specs: Mapping[str, InputSpec]) -> Tensors:
        signature = {name: TensorType(spec.dtype or "float32", ()) for name, spec in specs.items()}
        return draw_inputs(signature, specs, {}, seed=self.options.seed, context=self.context)

    def _load_module(self) -> Any:
        import torch

        transformers = import_library("transformers", extra="transformers", error=CaseError)
        transformers.logging.disable_progress_bar()
        config = transformers.AutoConfig.from_pretrained(self._folder, trust_remote_code=False)
        name = self.options.architecture or (config.architectures or ["AutoModel"])[0]
        if not hasattr(transformers, name):
            raise CaseError(
                f"transformers has no class {name!r}. {suggest(name, dir(transformers))}"
            )
        renames = use_builtin_resnet(config)
        torch.manual_seed(self.options.seed)  # for a head that the checkpoint lacks
        module, report = getattr(transformers, name).from_pretrained(
            self._folder,
            config=config,
            key_mapping=renames,
            dtype=torch.float32,
            output_loading_info=True,
        )
        if missing := sorted(report["missing_keys"]):
            self.context.emit(
                "note", f"{len(missing)} weights are not in the checkpoint, such as {missing[0]}"
            )
        return module.eval()

    def _input_specs(self, module: Any, size: Size) -> dict[str, InputSpec]:
        return _specs_for(module, dataclasses.replace(self.options, **size), self._folder)  # type: ignore[arg-type]


def _specs_for(module: Any, options: TransformersOptions, folder: Path) -> dict[str, InputSpec]:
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
    if _takes(module, "decoder_input_ids"):
        specs["decoder_input_ids"] = InputSpec(shape=[batch, 1], dtype="int64", dist="zeros")
    for name, given in options.inputs.items():
        changes = {k: v for k, v in vars(given).items() if v != getattr(InputSpec(), k)}
        if given.value is not None:  # in place of the usual distribution
            changes["dist"] = given.dist
        specs[name] = dataclasses.replace(specs.get(name, given), **changes)
    return specs


def _refuse_unused_sizes(options: TransformersOptions, main: str) -> None:
    """Refuse sizes that the model ignores, or cases with different ids would be the same."""
    for key in ["sequence_length"] if main == "pixel_values" else ["height", "width"]:
        if getattr(options, key):
            raise CaseError(f"{options.model} takes {main}, so `{key}` has no effect")


def _feature_shape(options: TransformersOptions, config: Any) -> list[int | str]:
    """Give a spectrogram's shape. It is empty if the config lacks it, or the matrix has it."""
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
        size = hub.read_json(preprocessor).get("size")
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    height, width = size if isinstance(size, list | tuple) else [size or _DEFAULT_IMAGE_SIDE] * 2
    return options.height or height, options.width or width


def _takes(module: Any, parameter: str) -> bool:
    return parameter in inspect.signature(module.forward).parameters
