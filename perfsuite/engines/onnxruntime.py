"""ONNX Runtime, on the provider that was asked for or not at all."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from perfsuite.engines import onnx_export
from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.interface import (
    Call,
    Component,
    Engine,
    OnnxComponent,
    Prepared,
    Runner,
    Tensors,
    TensorType,
    import_library,
)
from perfsuite.options import Count, Doc, EngineOptions, SettingText, Table, one_of
from perfsuite.tensors import to_numpy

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
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}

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
class OnnxRuntimeOptions(EngineOptions):
    provider: Annotated[str, one_of(*_PROVIDERS, **_aliases(_PROVIDERS))] = "cpu"
    provider_options: dict[str, SettingText] = field(default_factory=dict)
    session: SessionOptions = field(default_factory=SessionOptions)
    io_binding: Annotated[
        bool | None, Doc("Keeps inputs and outputs on the device. The default on CUDA.")
    ] = None
    opset: Annotated[Count | None, Doc("The opset to which torch modules are exported.")] = None


class SessionRunner(Runner):
    def __init__(
        self,
        session: Any,
        draw_inputs: Callable[[Mapping[str, TensorType]], Tensors],
        *,
        bound_to: tuple[str, int] | None,
    ) -> None:
        self._session = session
        self._bound_to = bound_to
        self._output_names = [output.name for output in session.get_outputs()]
        self._signature = {node.name: _tensor_type(node) for node in session.get_inputs()}
        self.inputs = draw_inputs(self._signature)

    def bind(self, inputs: Tensors) -> Call:
        import numpy as np

        feed = {
            name: np.asarray(to_numpy(inputs[name]), dtype=tensor.dtype, order="C")
            for name, tensor in self._signature.items()
        }
        if self._bound_to is None:
            return partial(self._session.run, self._output_names, feed)
        return self._bind_on_device(feed, *self._bound_to)

    def named(self, result: Any) -> Any:
        arrays = result if self._bound_to is None else result.copy_outputs_to_cpu()
        names = [name.removeprefix(onnx_export.OUTPUT_PREFIX) for name in self._output_names]
        return dict(zip(names, arrays, strict=True))

    def _bind_on_device(self, feed: Tensors, device: str, index: int) -> Call:
        from onnxruntime import OrtValue

        binding = self._session.io_binding()
        held = {name: OrtValue.ortvalue_from_numpy(feed[name], device, index) for name in feed}
        for name, value in held.items():
            binding.bind_ortvalue_input(name, value)
        for name in self._output_names:
            binding.bind_output(name, device, index)

        def call(_keep_alive: object = held) -> Any:
            self._session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            return binding

        return call


def _tensor_type(node: Any) -> TensorType:
    if not node.type.startswith("tensor("):
        raise CaseError(f"input {node.name!r} is a {node.type}; only tensors can be generated")
    element = node.type.removeprefix("tensor(").removesuffix(")")
    return TensorType(_NUMPY_NAMES.get(element, element), tuple(node.shape))


class OnnxRuntimeEngine(Engine[OnnxRuntimeOptions]):
    options_type = OnnxRuntimeOptions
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
        if isinstance(component, OnnxComponent):
            return {}
        return {
            "export": str(onnx_export.export(component, self.context, opset=self.options.opset))
        }

    def load(self, component: Component, prepared: Prepared) -> Runner:
        import numpy as np

        if not isinstance(component, OnnxComponent):
            folder = Path(prepared["export"])
            component = OnnxComponent(
                folder / onnx_export.MODEL_FILE,
                lambda _: dict(np.load(folder / onnx_export.INPUTS_FILE)),
            )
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
                providers=[(self._provider, self.options.provider_options)],
                enable_fallback=False,
            )
        except Exception as error:  # onnxruntime's errors share no narrower base
            if model is _PROBE_MODEL:
                raise EngineUnavailableError(f"{self._provider} cannot start: {error}") from error
            if self.options.provider != "cpu":
                self.probe()  # tells a missing device from a bad model
            raise CaseError(f"onnxruntime cannot load {model!s}: {error}") from error
        # A provider whose libraries are missing is dropped with a mere warning.
        if session.get_providers()[0] != self._provider:
            raise EngineUnavailableError(
                f"onnxruntime could not start {self._provider} and fell back to "
                f"{session.get_providers()[0]}. Check the driver and the provider's libraries."
            )
        session.disable_fallback()
        return session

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
