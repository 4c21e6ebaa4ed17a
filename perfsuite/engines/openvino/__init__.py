"""OpenVINO on the CPU. Like any plug-in, this package imports nothing of ours but the sdk."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from perfsuite.engines.openvino.compiled import CompiledModel
from perfsuite.engines.openvino.looking_inside import ExposedModel, LayerProfiler
from perfsuite.sdk import (
    UNDER_TEST,
    CaseError,
    Component,
    Count,
    Doc,
    Engine,
    EngineOptions,
    EngineUnavailableError,
    LoadedComponent,
    OnnxComponent,
    Prepared,
    Profiler,
    TensorType,
    Traits,
    as_onnx,
    coarsest,
    export_onnx,
    import_library,
    one_of,
)

_HINTS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_PRECISIONS = {hint: name for name, hint in _HINTS.items()}
_PLACE_IN_ITS_SOURCE = re.compile(r"(Exception from|Check '.*?' failed at) \S+:\d+:")


@dataclass(frozen=True, kw_only=True)
class OpenVinoOptions(EngineOptions):
    precision: Annotated[
        str,
        UNDER_TEST,
        one_of("auto", *_HINTS, **_PRECISIONS, fp32="float32", fp16="float16"),
        Doc("The precision hint. By default, OpenVINO chooses one for the CPU."),
    ] = "auto"
    streams: Annotated[
        Count | None, UNDER_TEST, Doc("The calls that run at once, which share the threads.")
    ] = None

    def traits(self) -> Traits:
        return Traits(is_concurrent=True, is_dynamic=True)


class OpenVinoEngine(Engine[OpenVinoOptions]):
    options_type = OpenVinoOptions
    accepts = frozenset({"onnx", "python"})

    def start(self) -> None:
        # Importing it sends an event. Before 2026.5, only this variable prevented that.
        if os.environ.get("OPENVINO_TELEMETRY_OPTOUT") == "1":
            os.environ["CI"] = "true"
        self._core = import_library("openvino", extra="openvino").Core()

    def prepare(self, component: Component) -> Prepared:
        if isinstance(component, OnnxComponent):
            # OpenVINO forgets the axes' names. They are read here, so that onnx is not measured.
            return {"inputs": {name: vars(each) for name, each in component.signature().items()}}
        return export_onnx(component, self.context, all_dynamic=True)

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        file = as_onnx(component, prepared)
        declared = {
            name: TensorType(each["dtype"], tuple(each["shape"]))
            for name, each in prepared.get("inputs", {}).items()
        }
        try:
            model = self._core.read_model(file.path)
            if self.steps is None:
                part = CompiledModel(model, self._compile)
            else:
                part = ExposedModel(model, self._compile, self.steps)
        except RuntimeError as error:
            raise CaseError(f"OpenVINO cannot load {file.path}: {_plain_words(error)}") from error
        part.inputs = file.draw_inputs(declared)
        part.precision = coarsest([self.details["precision"], *part.dtypes])
        return part

    def profiler(self, loaded: Mapping[str, Any]) -> Profiler:
        return LayerProfiler(loaded)

    def words_for(self, error: BaseException) -> str | None:
        if isinstance(error, RuntimeError) and _PLACE_IN_ITS_SOURCE.match(str(error)):
            return f"OpenVINO cannot run the model: {_plain_words(error)}"
        return None

    def _compile(self, model: Any) -> Any:
        """Compile it, and record what it runs with. OpenVINO changes settings without a word."""
        options = self.options
        wanted = {
            "INFERENCE_PRECISION_HINT": _HINTS.get(options.precision),
            "INFERENCE_NUM_THREADS": options.threads,
            "NUM_STREAMS": options.streams,
            "PERF_COUNT": self.context.profiling,
        }
        compiled = self._core.compile_model(model, "CPU", {k: v for k, v in wanted.items() if v})
        hint = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        precision, streams = _PRECISIONS.get(hint, "float32"), compiled.get_property("NUM_STREAMS")
        if options.precision not in ("auto", precision):
            raise EngineUnavailableError(
                f"OpenVINO has no {options.precision} on this CPU, and would run in {precision}"
            )
        if options.streams not in (None, streams):
            raise CaseError(
                f"OpenVINO would run {streams} of the {options.streams} streams, as each needs a "
                "thread and a core. Raise `threads`, or lower `streams`."
            )
        if options.precision == "auto" and precision != "float32":
            self.context.emit(
                "note",
                f"OpenVINO chose {precision} on this CPU, so its outputs have that type's "
                'tolerance. To prevent that, set precision = "float32".',
            )
        self.details |= {"precision": precision, "streams": streams}
        return compiled


def _plain_words(error: BaseException) -> str:
    return " ".join(_PLACE_IN_ITS_SOURCE.sub("", str(error)).split())
