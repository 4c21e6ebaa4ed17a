"""Hands a pipeline's models to an engine, each with the inputs that the pipeline gives it."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite.base import paths
from perfsuite.base.files import digest_files
from perfsuite.base.libraries import import_library, library_stamp
from perfsuite.errors import CaseError
from perfsuite.sdk.components import (
    Component,
    OnnxComponent,
    PipelineComponent,
    PythonComponent,
    Tensors,
    TorchModel,
)
from perfsuite.sdk.context import Context
from perfsuite.workloads.diffusion import onnx_parts
from perfsuite.workloads.diffusion.families import DENOISER
from perfsuite.workloads.diffusion.lora_file import Lora
from perfsuite.workloads.diffusion.options import DiffusionOptions
from perfsuite.workloads.diffusion.source import Source

_HERE = Path(__file__).parent
_LOADING_CODE = [_HERE / f"{name}.py" for name in ("parts", "loading", "families")]
_CALLS_FILE = "calls.json"


@dataclass(frozen=True)
class Components:
    source: Source
    options: DiffusionOptions
    lora: Lora | None

    def capture_inputs(self, context: Context) -> Path:
        options = self.options

        def write(folder: Path) -> None:
            import_libraries()
            from perfsuite.workloads.diffusion.input_capture import capture_inputs

            calls = capture_inputs(self.source, options, context, folder)
            (folder / _CALLS_FILE).write_text(json.dumps(calls))

        supplied = [paths.require(context.root, name) for name in options.job_files()]
        key = {
            "options": dataclasses.asdict(options) | {"component": None, "save_images": None},
            "parts": [self.source.encoders, self.source.is_onnx, self.source.has_onnx_checker],
            "files": digest_files([*self.source.small_files(), *supplied]),
            "code": digest_files(sorted(_HERE.glob("*.py"))),
            "libraries": _library_stamps(),
        }
        return context.cache.fetch("inputs", key, write)

    def try_loading(self, captured: Path | None, context: Context) -> None:
        """Once for these files, so that no part is exported before another turns out unusable."""
        source, calls = self.source, _read_calls(captured) if captured else {}

        def load(_: Path) -> None:
            import_libraries()
            from perfsuite.workloads.diffusion.loading import load_model

            for name, weights in source.weights.items():
                context.emit("progress", f"checking the weights of {name}")
                if not weights.is_onnx:
                    load_model(source, name, self.options.dtype, self.lora)
                elif name in calls:
                    model = source.weight_files(name)[0]
                    onnx_parts.require_fit(model, calls[name], names_outputs=name != DENOISER)

        files = [*source.loaded_files(), *([self.lora.path] if self.lora else [])]
        stamps = [[str(path), path.stat().st_size, path.stat().st_mtime_ns] for path in files]
        key = [stamps, source.is_onnx and calls, digest_files(_LOADING_CODE), _library_stamps()]
        context.cache.fetch("checkpoints", key, load)

    def whole(self) -> PipelineComponent:
        source = self.source

        def identity() -> object:
            files = digest_files([*source.small_files(), *source.loaded_files(), *_LOADING_CODE])
            return [files, *map(self._lora_identity, source.part_names())]

        def lay_out(folder: Path) -> None:
            import_libraries()
            from perfsuite.workloads.diffusion import loading

            loading.lay_out(source, self.lora, folder)

        dtype = self.options.dtype
        return PipelineComponent(source.folder, identity, dtype, source.is_onnx, lay_out)

    def parts(self, captured: Path) -> dict[str, Component]:
        calls = _read_calls(captured)
        return {
            name: self._part(name, call, captured / f"{name}.npz")
            for name, call in calls.items()
            if name in self.source.weights
        }

    def _part(self, name: str, call: Mapping[str, Any], inputs_file: Path) -> Component:
        source, dtype = self.source, self.options.dtype

        def arrays() -> Tensors:
            import numpy as np

            return dict(np.load(inputs_file))

        def build() -> TorchModel:
            import_libraries()
            import torch

            from perfsuite.workloads.diffusion.parts import load_part

            inputs = {
                key: torch.from_numpy(array).to(getattr(torch, call["inputs"][key][0]))
                for key, array in arrays().items()
            }
            return load_part(source, name, inputs, call["outputs"], dtype, self.lora)

        def identity() -> object:
            files = digest_files([*source.files(name), *_LOADING_CODE])
            return [call, dtype, files, self._lora_identity(name), _library_stamps()]

        if source.is_onnx:
            return OnnxComponent(source.weight_files(name)[0], lambda _: arrays(), name)
        return PythonComponent(build, identity, arrays, name)

    def _lora_identity(self, name: str) -> object:
        lora = self.lora
        if not lora or name not in lora.updates:
            return None
        scales = [update.scale for update in lora.updates[name]]
        return [digest_files([lora.path, _HERE / "lora_layers.py"]), scales, lora.is_fused]


def import_libraries() -> None:
    for name in ("torch", "transformers", "diffusers"):
        import_library(name, extra="diffusion", error=CaseError)
    from perfsuite.workloads.diffusion.assembly import quieten

    quieten()


def _read_calls(captured: Path) -> dict[str, Any]:
    return dict(json.loads((captured / _CALLS_FILE).read_bytes()))


def _library_stamps() -> list[str | None]:
    return [library_stamp(name) for name in ("diffusers", "transformers")]
