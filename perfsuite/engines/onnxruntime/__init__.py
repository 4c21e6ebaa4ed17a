"""ONNX Runtime, on the provider that was asked for or not at all."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from perfsuite.base.libraries import import_library
from perfsuite.engines import onnx_export
from perfsuite.engines.onnxruntime import tensorrt_provider
from perfsuite.engines.onnxruntime.options import (
    GRAPH_SWITCHES,
    OPTIMIZATION_LEVELS,
    PROVIDERS,
    OnnxRuntimeOptions,
)
from perfsuite.engines.onnxruntime.profiler import SessionProfiler
from perfsuite.engines.onnxruntime.session import LoadedSession
from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.sdk.components import Component
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.engine import Engine, LoadedComponent
from perfsuite.sdk.options import EngineOptions
from perfsuite.sdk.profiler import Profiler

# y = Relu(x) on one float, serialised, so that probing a provider needs no onnx package.
_PROBE_MODEL = (
    b'\x08\x08:3\n\x0c\n\x01x\x12\x01y"\x04Relu\x12\x01g'
    b"Z\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01"
    b"b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01B\x02\x10\r"
)


class OnnxRuntimeEngine(Engine[OnnxRuntimeOptions]):
    options_type: ClassVar[type[EngineOptions]] = OnnxRuntimeOptions
    accepts = frozenset({"onnx", "python"})

    def start(self) -> None:
        ort = import_library("onnxruntime", extra="onnxruntime")
        self._provider = PROVIDERS[self.options.provider]
        if self._provider not in ort.get_available_providers():
            raise EngineUnavailableError(
                f"onnxruntime {ort.__version__} has no {self._provider}, and would fall back to "
                f"the CPU. This build has: {', '.join(ort.get_available_providers())}."
            )
        if self.options.traits().gpu == "nvidia" and hasattr(ort, "preload_dlls"):
            ort.preload_dlls()
        if self.options.provider == "tensorrt":
            tensorrt_provider.preload()
        self._graph = getattr(self.options, "cuda_graph", False)
        self._model_options: dict[str, str] = {}
        self.details |= {"provider": self._provider, "cuda_graph": self._graph}

    def probe(self) -> None:
        self._open_session(_PROBE_MODEL)

    def prepare(self, component: Component) -> Prepared:
        options = self.options
        prepared = onnx_export.prepare(
            component, self.context, opset=options.opset, optimize=options.optimize_export
        )
        if options.provider != "tensorrt":
            return prepared
        model = onnx_export.as_onnx(component, prepared)
        cache = self.context.cache.workspace("ort-tensorrt")
        own = tensorrt_provider.model_options(model, options.provider_options, cache)
        prepared = prepared | {"options": own}
        self.context.emit("progress", "filling the TensorRT provider's cache")
        part = self.load(component, prepared)
        part.bind(part.inputs)()
        return prepared

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        model, options = onnx_export.as_onnx(component, prepared), self.options
        self._model_options = prepared.get("options", {})
        session = self._open_session(str(model.path))
        self._count_nodes(session)
        if cache := self._model_options.get("trt_engine_cache_path"):
            self.details.setdefault("builds", []).append(Path(cache).name)
        on_cuda = options.traits().gpu == "nvidia"
        device = "cuda" if on_cuda else "cpu", options.traits().gpu_index
        bound = on_cuda if options.io_binding is None else options.io_binding
        return LoadedSession(
            session,
            model.draw_inputs,
            bound_to=device if bound else None,
            replays_graph=self._graph,
        )

    def profiler(self, loaded: Mapping[str, Any]) -> Profiler:
        return SessionProfiler({name: part.session for name, part in loaded.items()})

    def _count_nodes(self, session: Any) -> None:
        if not hasattr(session, "get_provider_graph_assignment_info"):
            return  # an older release
        counts: Counter[str] = Counter()
        for part in session.get_provider_graph_assignment_info():
            counts[part.ep_name] += len(part.get_nodes())
        if counts and not counts[self._provider]:
            raise CaseError(f"{self._provider} took no node of the model: {dict(counts)}")
        self.details["nodes"] = dict(counts + Counter(self.details.get("nodes", {})))

    def _open_session(self, model: str | bytes) -> Any:
        import onnxruntime as ort

        providers = [(self._provider, self._provider_options())]
        if self.options.provider == "tensorrt":  # for the nodes that it leaves
            providers.append(
                (PROVIDERS["cuda"], {"device_id": str(self.options.traits().gpu_index)})
            )
        try:
            session = ort.InferenceSession(
                model,
                self._session_options(),
                providers=providers,
                enable_fallback=False,
            )
        except Exception as error:  # onnxruntime's errors share no narrower base
            if model is _PROBE_MODEL:
                raise EngineUnavailableError(
                    f"{self._provider} cannot start: {' '.join(str(error).split())[-300:]}"
                ) from error
            if self.options.provider != "cpu":
                self.probe()  # tells a missing device from a bad model
            raise CaseError(f"onnxruntime cannot load {model!s}: {error}") from error
        self._require_provider(session)
        return session

    def _provider_options(self) -> dict[str, str]:
        own = dict(self._model_options)
        if self._graph:
            own[GRAPH_SWITCHES[self.options.provider]] = "True"
        if self.options.tunable_op:
            own |= {"tunable_op_enable": "1", "tunable_op_tuning_enable": "1"}
        return own | self.options.provider_options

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
            ort.GraphOptimizationLevel, OPTIMIZATION_LEVELS[wanted.optimization]
        )
        options.execution_mode = getattr(ort.ExecutionMode, f"ORT_{wanted.execution_mode.upper()}")
        options.enable_cpu_mem_arena = wanted.memory_arena
        if self.context.profiling:
            options.enable_profiling = True
            # Files are named by the second, so each session needs a prefix of its own.
            options.profile_file_prefix = f"{tempfile.gettempdir()}/perfsuite-{os.urandom(6).hex()}"
        options.enable_mem_pattern = wanted.memory_pattern
        for key, value in (
            {"session.record_ep_graph_assignment_info": "1"} | wanted.config
        ).items():
            options.add_session_config_entry(key, value)
        return options
