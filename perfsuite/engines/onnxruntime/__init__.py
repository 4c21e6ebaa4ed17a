"""ONNX Runtime, on the provider that was asked for or not at all."""

import os
import tempfile
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from perfsuite.base.libraries import import_library
from perfsuite.base.tensors import coarsest
from perfsuite.engines import nvtx_marks
from perfsuite.engines.onnxruntime import assignment, cuda_libraries, custom_operators
from perfsuite.engines.onnxruntime.exposed import ExposedSession
from perfsuite.engines.onnxruntime.messages import lacks_an_operator, plain_words
from perfsuite.engines.onnxruntime.options import (
    GRAPH_SWITCHES,
    OPTIMIZATION_LEVELS,
    PROVIDERS,
    OnnxRuntimeOptions,
    precision,
)
from perfsuite.engines.onnxruntime.profiler import SessionProfiler
from perfsuite.engines.onnxruntime.session import LoadedSession
from perfsuite.engines.onnxruntime.tensorrt_provider import TensorRtProvider, declared_inputs
from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.sdk import Profiler, as_onnx, export_onnx
from perfsuite.sdk.components import Component, OnnxComponent
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.engine import Engine, LoadedComponent
from perfsuite.sdk.options import EngineOptions

# y = Relu(x) on one float, serialised, so that probing a provider needs no onnx package.
_PROBE_MODEL = (
    b'\x08\x08:3\n\x0c\n\x01x\x12\x01y"\x04Relu\x12\x01g'
    b"Z\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01"
    b"b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01B\x02\x10\r"
)
_FOLDER_OF_WEIGHTS = "session.model_external_initializers_file_folder_path"


class OnnxRuntimeEngine(Engine[OnnxRuntimeOptions]):
    options_type: ClassVar[type[EngineOptions]] = OnnxRuntimeOptions
    accepts = frozenset({"onnx", "python"})

    _tensorrt: TensorRtProvider | None = None

    def start(self) -> None:
        if self.context.profiling:
            # The wheels cannot time kernels, so a node's time is its kernels' only if it waits.
            os.environ |= {"CUDA_LAUNCH_BLOCKING": "1", "HIP_LAUNCH_BLOCKING": "1"}
        ort = import_library("onnxruntime", extra="onnxruntime")
        ort.set_seed(0)  # so that both sides' calls draw the same noise, and do the same work
        self._provider = PROVIDERS[self.options.provider]
        if self._provider not in ort.get_available_providers():
            raise EngineUnavailableError(
                f"onnxruntime {ort.__version__} has no {self._provider}, and would fall back to "
                f"the CPU. This build has: {', '.join(ort.get_available_providers())}."
            )
        if self.options.traits().gpu == "nvidia":
            cuda_libraries.preload(ort)
        if self.options.provider == "tensorrt":
            self._tensorrt = TensorRtProvider(ort, self.options, self.context)
            self.versions["tensorrt"] = self._tensorrt.version
        if getattr(self.options, "nvtx", False):
            nvtx_marks.require()
        # A graph's replay reports no nodes.
        self._graph = getattr(self.options, "cuda_graph", False) and not self.context.profiling
        self.details |= {"provider": self._provider, "cuda_graph": self._graph}

    def probe(self) -> None:
        """Tells a missing device, at which an optional engine skips, from a bad option."""
        device = {k: v for k, v in self.options.provider_options.items() if k == "device_id"}
        for settings, error, what in (
            (device, EngineUnavailableError, "cannot start"),
            (self._provider_options(), CaseError, "refuses its options"),
        ):
            try:
                session = self._session(
                    _PROBE_MODEL, settings, self._session_options(profiled=False)
                )
            except Exception as cause:  # onnxruntime's errors share no narrower base
                raise error(f"{self._provider} {what}: {plain_words(cause)}") from cause
            self._require_provider(session)

    def review(self, components: Mapping[str, Component]) -> None:
        is_file = all(isinstance(each, OnnxComponent) for each in components.values())
        if self._tensorrt or not is_file:  # or else the load itself is quick to fail
            self.probe()

    def prepare(self, component: Component) -> Prepared:
        options = self.options
        prepared = export_onnx(
            component,
            self.context,
            opset=options.opset,
            optimize=options.optimize_export,
            dynamic_batch=bool(options.max_batch),
            all_dynamic=options.traits().is_dynamic,
        )
        if self._tensorrt is None:
            return prepared

        def call_once(own: Prepared) -> None:
            part = self.load(component, prepared | own)
            part.bind(part.inputs)()

        return prepared | self._tensorrt.build(as_onnx(component, prepared), call_once)

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        model, options = as_onnx(component, prepared), self.options
        settings = self._provider_options() | prepared.get("options", {})
        session = self._open(model.path, settings, prepared.get("axes", {}))
        if self.steps is None:
            self._count_nodes(session, model.name, model.path)
        if "build" in prepared:
            self.details.setdefault("builds", []).append(prepared["build"])
        on_cuda = options.traits().gpu == "nvidia"
        device = "cuda" if on_cuda else "cpu", options.traits().gpu_index
        bound = on_cuda if options.io_binding is None else options.io_binding
        declared = declared_inputs(prepared)  # a session has lost the names of its fixed axes
        part = LoadedSession(
            session,
            lambda signature: model.draw_inputs(declared or signature),
            bound_to=device if bound and self.steps is None else None,
            replays_graph=self._graph,
            nvtx_label=model.name if options.nvtx else None,
        )
        part.precision = coarsest([part.precision, precision(options.provider, settings)])
        return part

    def profiler(self, loaded: Mapping[str, Any]) -> Profiler:
        return SessionProfiler({name: part.session for name, part in loaded.items()})

    def words_for(self, error: BaseException) -> str | None:
        if isinstance(error, Exception) and type(error).__module__.startswith("onnxruntime"):
            return f"onnxruntime cannot run the model: {plain_words(error)}"
        return None

    def _count_nodes(self, session: Any, name: str, model: Path) -> None:
        taken = assignment.assignment(session)
        assignment.judge(taken, name, model, self.options, self.context)
        if taken:
            counts = Counter({provider: each.total() for provider, each in taken.items()})
            self.details["nodes"] = dict(counts + Counter(self.details.get("nodes", {})))

    def _open(self, path: Path, settings: Mapping[str, str], axes: Mapping[str, int]) -> Any:
        session_options = self._session_options()
        for axis, size in axes.items():
            session_options.add_free_dimension_override_by_name(axis, size)
        try:
            open_session = partial(
                self._session, settings=settings, session_options=session_options
            )
            if self.steps is None:
                session = open_session(str(path))
            else:
                session_options.add_session_config_entry(_FOLDER_OF_WEIGHTS, str(path.parent))
                session = ExposedSession(path, open_session, self.steps)
        except Exception as error:
            self.probe()  # or it is the model
            hint = ". Name its library in the engine's `custom_operators`." * lacks_an_operator(
                error
            )
            raise CaseError(
                f"onnxruntime cannot load {path}: {plain_words(error)}{hint}"
            ) from error
        self._require_provider(session)
        return session

    def _session(
        self, model: str | bytes, settings: Mapping[str, str], session_options: Any
    ) -> Any:
        import onnxruntime as ort

        providers = [(self._provider, dict(settings))]
        if self._tensorrt:  # for the nodes that it leaves
            providers.append((PROVIDERS["cuda"], {"device_id": settings.get("device_id", "0")}))
        return ort.InferenceSession(
            model, session_options, providers=providers, enable_fallback=False
        )

    def _provider_options(self) -> dict[str, str]:
        own = {}
        if self._graph:
            own[GRAPH_SWITCHES[self.options.provider]] = "True"
        if self.options.tunable_op:
            own |= {"tunable_op_enable": "1", "tunable_op_tuning_enable": "1"}
        return own | (self._tensorrt.settings if self._tensorrt else self.options.provider_options)

    def _require_provider(self, session: Any) -> None:
        # A provider whose libraries are missing is dropped with a mere warning.
        if session.get_providers()[0] != self._provider:
            raise EngineUnavailableError(
                f"onnxruntime could not start {self._provider} and fell back to "
                f"{session.get_providers()[0]}. Check the driver and the provider's libraries."
            )
        session.disable_fallback()

    def _session_options(self, *, profiled: bool = True) -> Any:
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
        if self.context.profiling and profiled:
            options.enable_profiling = True
            # Files are named by the second, so each session needs a prefix of its own.
            options.profile_file_prefix = f"{tempfile.gettempdir()}/perfsuite-{os.urandom(6).hex()}"
        custom_operators.register(options, self.options.custom_operators, self.context.root)
        options.enable_mem_pattern = wanted.memory_pattern
        for key, value in (
            {"session.record_ep_graph_assignment_info": "1"} | wanted.config
        ).items():
            options.add_session_config_entry(key, value)
        return options
