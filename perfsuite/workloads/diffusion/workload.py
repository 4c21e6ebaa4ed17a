"""A whole diffusion pipeline, or one of its components."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfsuite.base.tensors import Leaves
from perfsuite.errors import CaseError
from perfsuite.sdk.components import Call, Component, Tensors
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.workload import Workload
from perfsuite.workloads.diffusion import fetching
from perfsuite.workloads.diffusion.components import Components, import_libraries
from perfsuite.workloads.diffusion.families import DENOISER, T5_OF_SD3
from perfsuite.workloads.diffusion.lora_file import read_lora
from perfsuite.workloads.diffusion.options import PIPELINE, DiffusionOptions
from perfsuite.workloads.diffusion.source import Source
from perfsuite.workloads.diffusion.supplied import read_supplied
from perfsuite.workloads.diffusion.survey import needs_of

if TYPE_CHECKING:
    from perfsuite.workloads.diffusion.generation import Generation

_NOT_TEXT_TO_IMAGE = ("upscaler", "sdxl-refiner")


class DiffusionWorkload(Workload[DiffusionOptions]):
    options_type = DiffusionOptions
    provides = ("python", PIPELINE)

    _source: Source
    _generation: Generation | None = None  # None where one component runs alone

    def probe(self) -> None:
        import_libraries()
        if not self.options.is_seeded:
            self.context.emit("note", f"the first run needs {fetching.describe(self.options)}")

    def prepare(self) -> Prepared:
        options, context, whole = self.options, self.context, self.form == PIPELINE
        if whole:
            self._require_whole_pipeline()
        lora = read_lora(options, context)
        needs = needs_of(options, read_supplied(options, context), whole=whole)
        source = fetching.fetch(options, needs, context)
        if source.is_onnx and lora:
            raise CaseError("a LoRA needs torch's weights, and these are saved as ONNX")
        if source.has_onnx_checker and whole:
            raise CaseError("this engine runs no safety checker that is saved as ONNX")
        self._use(source)
        components = Components(source, self.options, lora)
        captured = None if whole else components.capture_inputs(context)
        if lora or not options.is_seeded:
            components.try_loading(captured, context)
        return source.to_json() | {"captured": str(captured or "")}

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        self._use(Source.from_json(prepared))
        for note in self._surprises():
            self.context.emit("note", note)
        components = Components(self._source, self.options, read_lora(self.options, self.context))
        if self.form == PIPELINE:
            return {PIPELINE: components.whole()}
        return components.parts(Path(prepared["captured"]))

    def drive(self) -> Call:
        if self.options.component != PIPELINE:
            return super().drive()
        generation = self._generation = self._start_generation()
        numbers = itertools.cycle(range(self.calls_per_cycle()))
        return lambda: generation(next(numbers))

    def inputs(self) -> Tensors:
        return self._generation.supplied if self._generation else super().inputs()

    def outputs(self, inputs: Tensors) -> Any:
        if self._generation:
            return self._generation.unrounded(0, inputs)
        return super().outputs(inputs)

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
        from perfsuite.workloads.diffusion.observing import keep_images, time_stages

        seconds, images = time_stages(self._generation, self.synchronize)
        keep_images(self._generation, images, folder)
        return seconds

    def items_per_call(self) -> int:
        return self.options.images_per_call(self._generation.supplied if self._generation else {})

    def calls_per_cycle(self) -> int:
        return self.options.calls_per_cycle

    def model_files(self) -> list[Path]:
        lora = read_lora(self.options, self.context)
        return [*self._source.loaded_files(), *([lora.path] if lora else [])]

    def details(self) -> dict[str, Any]:
        options, source, (height, width) = self.options, self._source, self.options.size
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
        if self._generation:
            job["scheduler"] = type(self._generation.pipeline.scheduler).__name__
        words = [fetching.describe(options), *(f"variant {each}" for each in source.variants)]
        words += [f"without {T5_OF_SD3}"] if self._lacks_t5() else []
        words += [f"with {options.lora} at {options.lora_strength:g}"] if options.lora else []
        files = [path for name in source.weights for path in source.weight_files(name)]
        return {
            "weights": ", ".join(words),
            "weight_files": [path.relative_to(source.folder).as_posix() for path in files],
            "diffusion": job,
        }

    def _require_whole_pipeline(self) -> None:
        options = self.options
        if (
            options.component != PIPELINE
            or options.family in _NOT_TEXT_TO_IMAGE
            or options.decode_one_by_one
        ):
            raise CaseError("this engine runs only whole text-to-image pipelines, in one batch")
        if options.lora and not options.fuse_lora:
            raise CaseError("this engine exports saved weights, so a LoRA needs fuse_lora = true")

    def _lacks_t5(self) -> bool:
        source = self._source
        has_none = T5_OF_SD3 in source.family.text_encoders and T5_OF_SD3 not in source.encoders
        return has_none and bool(source.encoders)

    def _surprises(self) -> list[str]:
        """What runs that the matrix does not say."""
        options, source, notes = self.options, self._source, []
        if options.t5 and self._lacks_t5():
            notes.append(f"the pipeline was saved without {T5_OF_SD3}, so T5 is not timed")
        if source.variants and not options.variant:
            variants = " and ".join(source.variants)
            notes.append(f"the variant {variants} ran, as the plain weights are not here")
        return notes

    def _use(self, found: Source) -> None:
        self._source, options = found, self.options
        side = None if options.is_seeded else found.own_side()
        if side and side % options.facts.multiple == 0:
            height, width = options.height or side, options.width or side
            self.options = dataclasses.replace(options, height=height, width=width)

    def _start_generation(self) -> Generation:
        import_libraries()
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
        if self.options.safety_checker and not self._source.has_onnx_checker:
            add_safety_checker(pipeline, self._source, self.options)
        return Generation(pipeline, self.options, self.context)
