"""One forward pass of a transformers model, by hub id or folder."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from perfsuite.base import paths
from perfsuite.base.files import digest_files
from perfsuite.base.libraries import import_library, library_stamp
from perfsuite.errors import CaseError, suggest
from perfsuite.sdk.components import Component, PythonComponent, Tensors, TensorType, TorchModel
from perfsuite.sdk.context import Prepared
from perfsuite.workloads import hub, language_files
from perfsuite.workloads.detr_backbone import use_builtin_resnet
from perfsuite.workloads.inputs import InputSpec, draw_inputs
from perfsuite.workloads.traffic import Size, TrafficWorkload
from perfsuite.workloads.transformers_inputs import TransformersOptions, input_specs, takes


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
        if self.options.dataset and any(_text_in(value) is not None for value in self.samples()):
            options = self.options
            home = language_files.without_weights(options.model, options.revision, self.context)
            prepared["tokenizer"] = str(language_files.tokenizer_file(home, self.context))
        return prepared

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        self._folder = Path(prepared["folder"])
        self._prepared = prepared
        return {"model": PythonComponent(self._build, self._identity, is_dynamic=self.varies)}

    def inputs_of_sample(self, value: Any) -> Tensors:
        if (text := _text_in(value)) is None or "input_ids" not in self.inputs():
            return super().inputs_of_sample(value)
        encoding = self._tokenizer.encode(text)
        known = {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
        }
        return super().inputs_of_sample(known)

    def inputs_of_size(self, index: int) -> Tensors:
        return self._of_sizes[index]

    def items_per_call(self) -> float:
        return self.mean_batch_size() if self.varies else self.options.batch_size

    @cached_property
    def _of_sizes(self) -> list[Tensors]:
        tables = self._prepared["specs"]
        return [self._draw({k: InputSpec(**spec) for k, spec in each.items()}) for each in tables]

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = language_files.load_tokenizer(Path(self._prepared["tokenizer"]))
        room = language_files.context_length(language_files.read_config(self._folder))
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
        fixed = {"use_cache": False} if takes(module, "use_cache") else {}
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
        return input_specs(module, dataclasses.replace(self.options, **size), self._folder)  # type: ignore[arg-type]


def _text_in(sample: Any) -> str | None:
    text = sample.get("text") if isinstance(sample, dict) else sample
    return text if isinstance(text, str) else None
