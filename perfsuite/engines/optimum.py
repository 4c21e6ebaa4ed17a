"""optimum's ORTPipelineForText2Image, which exports and runs a whole pipeline itself."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from perfsuite.base.libraries import library_stamp
from perfsuite.base.tensors import coarsest
from perfsuite.engines.onnxruntime import OnnxRuntimeEngine
from perfsuite.engines.onnxruntime.options import SessionEngineOptions, precision
from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.sdk import Profiler
from perfsuite.sdk.components import Call, Component, PipelineComponent, Tensors
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.engine import LoadedComponent
from perfsuite.sdk.options import UNDER_TEST, Doc, Traits

# optimum-onnx imports under nothing newer, and unpinned, pip backtracks for minutes.
REQUIREMENTS = (
    "optimum-onnx==0.1.0",
    "optimum==2.1.0",
    "transformers==4.57.6",
    "huggingface-hub==0.36.2",
    "diffusers==0.39.0",
)
_PARTS = ("text_encoder", "text_encoder_2", "text_encoder_3", "vae_decoder", "vae_encoder")
_SHORT_NAMES = {"float32": "fp32", "float16": "fp16"}


@dataclass(frozen=True, kw_only=True)
class OptimumOptions(SessionEngineOptions):
    pinned: Annotated[
        bool, UNDER_TEST, Doc("Lays the versions that optimum needs over the interpreter.")
    ] = True

    def traits(self) -> Traits:
        requires = REQUIREMENTS if self.pinned and not self.python else ()
        return replace(super().traits(), requires=requires)


class LoadedPipeline(LoadedComponent):
    def __init__(self, pipeline: Any, precision: str) -> None:
        self.pipeline = pipeline
        self.precision = precision

    def bind(self, inputs: Tensors) -> Call:
        return lambda: self.pipeline(**inputs)


class OptimumEngine(OnnxRuntimeEngine):
    options_type = OptimumOptions
    accepts = frozenset({"pipeline"})

    def start(self) -> None:
        from importlib import metadata

        super().start()
        try:
            from optimum.onnxruntime import ORTPipelineForText2Image
        except (ImportError, RuntimeError) as error:
            raise EngineUnavailableError(
                f"optimum cannot be imported ({error}). It needs {', '.join(REQUIREMENTS)}."
            ) from error
        self._pipeline_type = ORTPipelineForText2Image
        self.versions["optimum"] = metadata.version("optimum")

    def prepare(self, component: Component) -> Prepared:
        assert isinstance(component, PipelineComponent)
        if component.is_onnx:
            return {"export": str(component.folder)}
        if component.dtype not in _SHORT_NAMES:
            raise CaseError("optimum exports in float32 or float16")
        device = "cpu" if self.options.provider == "cpu" else "cuda"
        arguments = {"dtype": _SHORT_NAMES[component.dtype], "opset": self.options.opset}

        def export(folder: Path) -> None:
            from optimum.exporters.onnx import main_export

            self.context.emit("progress", "exporting with optimum")
            with _laid_out(component) as saved:
                main_export(
                    saved,
                    folder,
                    task="text-to-image",
                    device=device,
                    no_post_process=True,
                    do_validation=False,
                    **arguments,
                )

        libraries = ("torch", "transformers", "diffusers")
        stamps = [self.versions["optimum"], *map(library_stamp, libraries)]
        key = {"optimum": arguments, "content": component.identity(), "libraries": stamps}
        return {"export": str(self.context.cache.fetch("exports", key, export))}

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        assert isinstance(component, PipelineComponent)
        self.probe()  # or a provider that cannot start would leave the pipeline on the CPU
        export = _laid_out(component) if component.is_onnx else nullcontext(prepared["export"])
        with export as saved:
            pipeline = self._pipeline_type.from_pretrained(
                saved,
                export=False,
                provider=self._provider,
                provider_options=self._provider_options(),
                session_options=self._session_options(),
                use_io_binding=self.options.io_binding,
            )
            for name, part in _parts(pipeline).items():
                self._require_provider(part.session)
                if name != "vae_encoder":  # which text-to-image never calls
                    self._count_nodes(part.session, name, part.path)
        self.details["export"] = prepared["export"]
        rounding = precision(self.options.provider, self._provider_options())
        return LoadedPipeline(pipeline, coarsest([component.dtype, rounding]))

    def profiler(self, loaded: Mapping[str, Any]) -> Profiler:
        (part,) = loaded.values()
        return super().profiler(_parts(part.pipeline))


def _parts(pipeline: Any) -> dict[str, Any]:
    parts = {name: getattr(pipeline, name) for name in _PARTS}
    parts["denoiser"] = pipeline.unet or pipeline.transformer
    return {name: part for name, part in parts.items() if part is not None}


@contextmanager
def _laid_out(component: PipelineComponent) -> Iterator[str]:
    """optimum takes no variant, and loads every part that it finds."""
    with tempfile.TemporaryDirectory() as folder:
        component.lay_out(Path(folder))
        yield folder
