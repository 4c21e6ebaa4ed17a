"""Builds, caches and loads each component's engine."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from perfsuite.base import paths
from perfsuite.base.files import digest_files, digest_value
from perfsuite.base.libraries import import_library
from perfsuite.base.tensors import TF32, coarsest
from perfsuite.engines import nvtx_marks
from perfsuite.engines.onnx_graph import precision_of_weights
from perfsuite.engines.tensorrt import builder
from perfsuite.engines.tensorrt.build_source import (
    ENGINE_FILE,
    BuildOptions,
    build_source,
    review_nodes,
)
from perfsuite.engines.tensorrt.cuda import Cuda, require
from perfsuite.engines.tensorrt.execution import LoadedEngine
from perfsuite.engines.tensorrt.profiler import LayerProfiler
from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.sdk import Profiler, as_onnx
from perfsuite.sdk.components import Component, PlanComponent, Tensors
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.engine import Engine, LoadedComponent
from perfsuite.sdk.options import UNDER_TEST, Doc


@dataclass(frozen=True, kw_only=True)
class TensorRtOptions(BuildOptions):
    cuda_graph: Annotated[bool, UNDER_TEST] = False
    nvtx: Annotated[bool, UNDER_TEST, Doc("Marks each component's calls for Nsight.")] = False


class TensorRtEngine(Engine[TensorRtOptions]):
    options_type = TensorRtOptions
    accepts = frozenset({"onnx", "plan", "python"})

    def start(self) -> None:
        self._cuda = Cuda()
        trt = self._trt = import_library("tensorrt", extra="tensorrt")
        major, minor = map(int, trt.__version__.split(".")[:2])
        self._version = major, minor
        if major not in (10, 11):
            raise EngineUnavailableError(f"this is TensorRT {trt.__version__}, not 10 or 11")
        if self.options.nvtx:
            nvtx_marks.require()
        self._plugins = [paths.require(self.context.root, p) for p in self.options.plugins or ()]
        for plugin in self._plugins:
            try:
                ctypes.CDLL(str(plugin), ctypes.RTLD_GLOBAL)  # it registers itself
            except OSError as error:
                raise CaseError(f"cannot load the plugin {plugin}: {error}") from error
        self._logger = trt.Logger(trt.Logger.WARNING)
        require(trt.init_libnvinfer_plugins(self._logger, ""), "register its plugins")
        self._runtime = trt.Runtime(self._logger)
        self._loaded: list[LoadedEngine] = []
        self._scratch = (0, 0)  # address and size
        self.synchronize = self._cuda.synchronize
        self.time_on_device = self._cuda.time
        self.details["cuda_graph"] = self.options.cuda_graph

    def review(self, components: Mapping[str, Component]) -> None:
        for component in components.values():
            review_nodes(component, self.options, self.context, self._version)

    def prepare(self, component: Component) -> Prepared:
        if isinstance(component, PlanComponent):
            return {}
        source = build_source(component, self.options, self.context, version=self._version)
        platform = [self._cuda.device_name(), self._trt.__version__]
        timing_cache = (
            self.context.cache.workspace("timings") / f"{digest_value(platform)[:16]}.cache"
        )

        def build(folder: Path) -> None:
            self.context.emit("progress", "building a TensorRT engine")
            plan = builder.build(self._trt, self._logger, source, self.options, timing_cache)
            (folder / ENGINE_FILE).write_bytes(plan)

        code = digest_files([Path(builder.__file__), *self._plugins])
        key = [source.key(), platform, self.options.workspace, self.options.tf32, code]
        built = str(self.context.cache.fetch("engines", key, build))
        return {**source.prepared, "built": built, "precision": precision_of_weights(source.path)}

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        if isinstance(component, PlanComponent):
            path, draw_inputs = component.path, component.draw_inputs
        else:
            path, model = (
                Path(prepared["built"], ENGINE_FILE),
                as_onnx(component, prepared),
            )
            self.details.setdefault("builds", []).append(path.parents[1].name)

            def draw_inputs(_: object) -> Tensors:  # an engine has lost the names of its axes
                return model.draw_inputs(model.signature())

        engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        require(engine, f"load {path}. An engine needs the GPU and the version that built it")
        label = getattr(component, "name", "model") if self.options.nvtx else None
        graph = self.options.cuda_graph
        part = LoadedEngine(
            self._trt, self._cuda, engine, draw_inputs, cuda_graph=graph, nvtx_label=label
        )
        allowed = {TF32: self.options.tf32 and self._cuda.has_tf32(), "float16": self.options.fp16}
        rounds_to = [part.precision, prepared.get("precision"), *filter(allowed.get, allowed)]
        part.precision = coarsest(rounds_to)
        self._loaded.append(part)
        self._share_scratch()
        return part

    def profiler(self, loaded: Mapping[str, Any]) -> Profiler:
        return LayerProfiler(self._trt, loaded)

    def close(self) -> None:
        self._cuda.synchronize()
        while self._loaded:
            self._loaded.pop().release()
        self._runtime = None
        self._cuda.close()

    def _share_scratch(self) -> None:
        """Components run one after another, so one allocation serves them all."""
        address, size = self._scratch
        needed = max(part.engine.device_memory_size_v2 for part in self._loaded)
        if not address or needed > size:
            if address:
                self._cuda.free(address)
            self._scratch = self._cuda.allocate(needed), needed
        for part in self._loaded:
            part.context.set_device_memory(*self._scratch)
