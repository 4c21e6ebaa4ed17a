"""A whole diffusion pipeline, or one of its components."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfsuite.base import paths
from perfsuite.base.files import digest_files
from perfsuite.base.libraries import import_library, library_stamp
from perfsuite.base.tensors import Leaves
from perfsuite.errors import CaseError
from perfsuite.sdk.components import (
    Call,
    Component,
    OnnxComponent,
    PipelineComponent,
    PythonComponent,
    Tensors,
    TorchModel,
)
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.workload import Workload
from perfsuite.workloads.diffusion import source
from perfsuite.workloads.diffusion.families import DENOISER
from perfsuite.workloads.diffusion.options import PIPELINE, SEEDED, DiffusionOptions

if TYPE_CHECKING:
    from perfsuite.workloads.diffusion.generation import Generation

_HERE = Path(__file__).parent
_NOT_TEXT_TO_IMAGE = ("upscaler", "sdxl-refiner")


class DiffusionWorkload(Workload[DiffusionOptions]):
    options_type = DiffusionOptions
    provides = ("python", PIPELINE)

    _source: source.Source
    _captured: Path
    _generation: Generation | None = None  # None where one component runs alone

    def probe(self) -> None:
        _import_libraries()
        if self.options.weights not in SEEDED:
            self.context.emit("note", f"the first run needs {source.describe(self.options)}")

    def prepare(self) -> Prepared:
        options = self.options
        if self.form == PIPELINE and (
            options.component != PIPELINE
            or options.family in _NOT_TEXT_TO_IMAGE
            or options.decode_one_by_one
        ):
            raise CaseError("this engine runs only whole text-to-image pipelines, in one batch")
        self._use(source.fetch(options, self.context))
        captured = "" if self.form == PIPELINE else self._capture_inputs()
        return {"folder": str(self._source.folder), "captured": str(captured)}

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        self._use(source.Source(Path(prepared["folder"]), self.options.facts))
        folder, options = self._source.folder, self.options
        if self.form == PIPELINE:
            files = [*self._source.small_files(), *self.model_files()]
            identity = partial(digest_files, files)
            return {
                PIPELINE: PipelineComponent(folder, identity, options.dtype, self._source.is_onnx)
            }
        self._captured = Path(prepared["captured"])
        calls = json.loads((self._captured / "calls.json").read_bytes())
        if options.component not in (PIPELINE, *calls):
            raise CaseError(f"{folder} has no {options.component}")
        wanted = list(calls) if options.component == PIPELINE else [options.component]
        return {name: self._component(name, calls[name]) for name in wanted}

    def drive(self) -> Call:
        if self.options.component != PIPELINE:
            return super().drive()
        generation = self._generation = self._start_generation()
        numbers = itertools.cycle(range(self.calls_per_cycle()))
        return lambda: generation(next(numbers))

    def inputs(self) -> Tensors:
        return self._generation.supplied if self._generation else super().inputs()

    def outputs(self, inputs: Tensors) -> Any:
        return self._generation(0, inputs) if self._generation else super().outputs(inputs)

    def named(self, result: Any) -> Any:
        return result if self._generation else super().named(result)

    def trace(self) -> Leaves:
        if self._generation:
            from perfsuite.workloads.diffusion.observing import trace

            return trace(self._generation)
        return {f"{self.options.component}: {k}": v for k, v in super().trace().items()}

    def stages(self, folder: Path) -> dict[str, float]:
        if self._generation is None:
            return {}
        import numpy as np

        from perfsuite.workloads.diffusion.observing import time_stages

        seconds, images = time_stages(self._generation, self.synchronize)
        if not np.isfinite(images).all():  # a cast to uint8 would hide it
            raise CaseError("the images hold NaN or Inf. `perfsuite check` finds where it starts.")
        if self.options.save_images:
            for number, image in enumerate(self._generation.pipeline.numpy_to_pil(images)):
                image.save(folder / f"image-{number}.png")
        return seconds

    def items_per_call(self) -> int:
        supplied = self._generation.supplied if self._generation else {}
        batch = len(supplied.get("prompt_embeds", ())) or self.options.batch_size
        return batch * self.options.images_per_prompt

    def calls_per_cycle(self) -> int:
        return len(self.options.prompt_list) * self.options.batch_count

    def model_files(self) -> list[Path]:
        return [path for name in self._source.part_names() for path in self._source.files(name)]

    def details(self) -> dict[str, Any]:
        options, (height, width) = self.options, self.options.size
        job = {
            "family": options.family,
            "component": options.component,
            "height": height,
            "width": width,
            "steps": options.step_count,
            "batch_size": options.batch_size,
            "batch_count": options.batch_count,
            "num_prompts": len(options.prompt_list),
            "safety_checker": options.safety_checker,
        }
        return {"weights": source.describe(options), "diffusion": job}

    def _use(self, found: source.Source) -> None:
        self._source, options = found, self.options
        side = None if options.weights in SEEDED else found.own_side()
        if side and side % options.facts.multiple == 0:
            height, width = options.height or side, options.width or side
            self.options = dataclasses.replace(options, height=height, width=width)

    def _capture_inputs(self) -> Path:
        options = self.options

        def write(folder: Path) -> None:
            _import_libraries()
            from perfsuite.workloads.diffusion.input_capture import capture_inputs

            capture_inputs(self._source, options, self.context, folder)

        names = filter(None, [options.embeddings, options.latents])
        supplied = [paths.require(self.context.root, name) for name in names]
        key = {
            "options": dataclasses.asdict(options) | {"component": None, "save_images": None},
            "files": digest_files([*self._source.small_files(), *supplied]),
            "code": digest_files(sorted(_HERE.glob("*.py"))),
            "libraries": _library_stamps(),
        }
        return self.context.cache.fetch("inputs", key, write)

    def _component(self, name: str, call: Mapping[str, Any]) -> Component:
        def arrays() -> Tensors:
            import numpy as np

            return dict(np.load(self._captured / f"{name}.npz"))

        def build() -> TorchModel:
            _import_libraries()
            import torch

            from perfsuite.workloads.diffusion.parts import load_part

            inputs = {
                key: torch.from_numpy(array).to(getattr(torch, call["inputs"][key][0]))
                for key, array in arrays().items()
            }
            return load_part(self._source, name, inputs, call["outputs"], self.options.dtype)

        def identity() -> object:
            files = digest_files([*self._source.files(name), _HERE / "parts.py"])
            return [call, self.options.dtype, files, _library_stamps()]

        if self._source.is_onnx:
            return OnnxComponent(self._source.part(name) / "model.onnx", lambda _: arrays(), name)
        return PythonComponent(build, identity, arrays, name)

    def _start_generation(self) -> Generation:
        _import_libraries()
        from perfsuite.workloads.diffusion.assembly import add_safety_checker, assemble
        from perfsuite.workloads.diffusion.generation import Generation

        loaded = self.loaded
        if self.form == PIPELINE:
            pipeline = loaded[PIPELINE].pipeline  # type: ignore[attr-defined]
        else:
            pipeline = assemble(
                self._source,
                self.options,
                lambda name, _: lambda inputs, _: loaded[name].invoke(inputs),
                loaded[DENOISER].device,
            )
        if self.options.safety_checker:
            add_safety_checker(pipeline, self._source, self.options)
        return Generation(pipeline, self.options, self.context)


def _import_libraries() -> None:
    for name in ("torch", "transformers", "diffusers"):
        import_library(name, extra="diffusion", error=CaseError)
    from perfsuite.workloads.diffusion.assembly import quieten

    quieten()


def _library_stamps() -> list[str | None]:
    return [library_stamp(name) for name in ("diffusers", "transformers")]
