"""ONNX Runtime, on the provider that was asked for or not at all."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

from perfsuite.components import Component
from perfsuite.engines import onnx_export
from perfsuite.engines.onnxruntime_runner import SessionRunner
from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.interface import Engine, Prepared, Runner, import_library
from perfsuite.options import Count, Doc, EngineOptions, SettingText, Table, one_of

_PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
    "openvino": "OpenVINOExecutionProvider",
}
_OPTIMIZATION_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}

# y = Relu(x) on one float, serialised, so that probing a provider needs no onnx package.
_PROBE_MODEL = (
    b'\x08\x08:3\n\x0c\n\x01x\x12\x01y"\x04Relu\x12\x01g'
    b"Z\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01"
    b"b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01B\x02\x10\r"
)


def _aliases(spellings: Mapping[str, str]) -> dict[str, str]:
    return {theirs: ours for ours, theirs in spellings.items()}


@dataclass(frozen=True, kw_only=True)
class SessionOptions(Table):
    optimization: Annotated[
        str, one_of(*_OPTIMIZATION_LEVELS, **_aliases(_OPTIMIZATION_LEVELS), disable="none")
    ] = "all"
    execution_mode: Annotated[str, one_of("sequential", "parallel")] = "sequential"
    inter_op_threads: Count | None = None
    memory_arena: bool = True
    memory_pattern: bool = True
    config: Annotated[dict[str, SettingText], Doc("Session configuration entries.")] = field(
        default_factory=dict
    )


@dataclass(frozen=True, kw_only=True)
class SessionEngineOptions(EngineOptions):
    provider: Annotated[str, one_of(*_PROVIDERS, **_aliases(_PROVIDERS))] = "cpu"
    provider_options: dict[str, SettingText] = field(default_factory=dict)
    session: SessionOptions = field(default_factory=SessionOptions)
    io_binding: Annotated[
        bool | None, Doc("Keeps inputs and outputs on the device. The default on CUDA.")
    ] = None
    opset: Annotated[Count | None, Doc("The opset to which torch modules are exported.")] = None


@dataclass(frozen=True, kw_only=True)
class OnnxRuntimeOptions(SessionEngineOptions):
    optimize_export: Annotated[
        bool, Doc("Runs the exporter's optimizer, which turns some models into NaN.")
    ] = False


class OnnxRuntimeEngine(Engine[OnnxRuntimeOptions]):
    options_type: ClassVar[type[EngineOptions]] = OnnxRuntimeOptions
    accepts = frozenset({"onnx", "python"})

    def start(self) -> None:
        ort = import_library("onnxruntime", extra="onnxruntime")
        self._provider = _PROVIDERS[self.options.provider]
        if self._provider not in ort.get_available_providers():
            raise EngineUnavailableError(
                f"onnxruntime {ort.__version__} has no {self._provider}, and would fall back to "
                f"the CPU. This build has: {', '.join(ort.get_available_providers())}."
            )
        if self.options.provider == "cuda" and hasattr(ort, "preload_dlls"):
            ort.preload_dlls()

    def probe(self) -> None:
        self._open_session(_PROBE_MODEL)

    def prepare(self, component: Component) -> Prepared:
        options = self.options
        return onnx_export.prepare(
            component, self.context, opset=options.opset, optimize=options.optimize_export
        )

    def load(self, component: Component, prepared: Prepared) -> Runner:
        component = onnx_export.as_onnx(component, prepared)
        on_cuda = self.options.provider == "cuda"
        device = (
            "cuda" if on_cuda else "cpu",
            int(self.options.provider_options.get("device_id", 0)),
        )
        bound = on_cuda if self.options.io_binding is None else self.options.io_binding
        session = self._open_session(str(component.path))
        return SessionRunner(session, component.draw_inputs, bound_to=device if bound else None)

    def _open_session(self, model: str | bytes) -> Any:
        import onnxruntime as ort

        try:
            session = ort.InferenceSession(
                model,
                self._session_options(),
                providers=[(self._provider, self._provider_options())],
                enable_fallback=False,
            )
        except Exception as error:  # onnxruntime's errors share no narrower base
            if model is _PROBE_MODEL:
                raise EngineUnavailableError(f"{self._provider} cannot start: {error}") from error
            if self.options.provider != "cpu":
                self.probe()  # tells a missing device from a bad model
            raise CaseError(f"onnxruntime cannot load {model!s}: {error}") from error
        self._require_provider(session)
        return session

    def _provider_options(self) -> dict[str, str]:
        return self.options.provider_options

    def _require_provider(self, session: Any) -> None:
        # A provider whose libraries are missing is dropped with a mere warning.
        if session.get_providers()[0] != self._provider:
            raise EngineUnavailableError(
                f"onnxruntime could not start {self._provider} and fell back to "
                f"{session.get_providers()[0]}. Check the driver and the provider's libraries."
            )
        session.disable_fallback()

    def _session_options(self) -> Any:
        import onnxruntime as ort

        wanted = self.options.session
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.options.threads or 0
        options.inter_op_num_threads = wanted.inter_op_threads or 0
        options.graph_optimization_level = getattr(
            ort.GraphOptimizationLevel, _OPTIMIZATION_LEVELS[wanted.optimization]
        )
        options.execution_mode = getattr(ort.ExecutionMode, f"ORT_{wanted.execution_mode.upper()}")
        options.enable_cpu_mem_arena = wanted.memory_arena
        options.enable_mem_pattern = wanted.memory_pattern
        for key, value in wanted.config.items():
            options.add_session_config_entry(key, value)
        return options
