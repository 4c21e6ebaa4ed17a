"""Chooses a build, a backend and a path."""

import ctypes
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, ClassVar

from perfsuite.base import paths
from perfsuite.base.units import BYTES
from perfsuite.base.variables import default_threads
from perfsuite.engines.ggml import LIBRARY_VARIABLE
from perfsuite.engines.ggml.graph import ConvGraph, refusal
from perfsuite.engines.ggml.library import Library, default_folder
from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.sdk.components import Component, ConvComponent
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.engine import Engine, LoadedComponent
from perfsuite.sdk.metric import Figures, Metric
from perfsuite.sdk.options import UNDER_TEST, Doc, EngineOptions, PathText, Traits, one_of

_REGISTRY_NAMES = {"cpu": ("CPU",), "cuda": ("CUDA",), "metal": ("Metal", "MTL")}
_DEFAULT_THREADS = 4  # ggml's


@dataclass(frozen=True, kw_only=True)
class GgmlOptions(EngineOptions):
    NOT_IN_FINGERPRINT: ClassVar[frozenset[str]] = EngineOptions.NOT_IN_FINGERPRINT | {"library"}

    path: Annotated[str, UNDER_TEST, one_of("im2col", "direct", gemm="im2col")]
    backend: Annotated[str, UNDER_TEST, one_of(*_REGISTRY_NAMES)] = "cpu"
    library: Annotated[PathText | None, UNDER_TEST, Doc("The folder of your own build.")] = None
    plan_only: Annotated[bool, UNDER_TEST, Doc("Gives the memory, and computes nothing.")] = False

    def traits(self) -> Traits:
        lacks = () if self.backend == "cpu" else ("work_buffer",)
        gpu = "nvidia" if self.backend == "cuda" and not self.plan_only else None
        return Traits(lacks=lacks, is_called=not self.plan_only, variant=self.path, gpu=gpu)


class GgmlEngine(Engine[GgmlOptions]):
    options_type = GgmlOptions
    accepts = frozenset({"conv"})
    metrics = (
        Metric("compute_buffer", BYTES, better="lower", floor=1),
        Metric("allocator_buffer", BYTES, better="lower", gate="request", floor=1),
        Metric("work_buffer", BYTES, better="lower", gate="request", floor=1),
    )

    def start(self) -> None:
        os.environ.setdefault("GGML_NO_BACKTRACE", "1")  # gdb's output would bury the assertion
        folder = None
        if written := os.environ.get(LIBRARY_VARIABLE) or self.options.library:
            folder = paths.find(self.context.root, written) or self.context.root / written
        self.ggml = Library(folder or default_folder())
        if self.ggml.has("version"):
            self.versions["ggml"] = self.ggml.version().decode()
        self.details["library"] = str(self.ggml.path)
        most = default_threads() or _DEFAULT_THREADS
        self._threads = self.options.threads or min(_DEFAULT_THREADS, most, os.cpu_count() or most)
        self._cleanup = ExitStack()
        self.backend = self._open_backend()

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        assert isinstance(component, ConvComponent)
        options, on_cpu = self.options, self.options.backend == "cpu"
        if reason := refusal(component, options.path, on_cpu=on_cpu):
            raise CaseError(f"refused: {reason}")
        graph = ConvGraph(self.ggml, self.backend, component, options.path, self._cleanup)
        graph.require_support(options.backend)
        if graph.made_contiguous:
            self.context.emit(
                "note", "this path needs a contiguous input, so ggml_cont is timed too"
            )
        graph.buffers["allocator_buffer"] = graph.plan() if options.plan_only else graph.allocate()
        if on_cpu:  # the allocator's figure leaves this out
            plan = self.ggml.graph_plan(graph.graph, self._threads, None)
            graph.buffers["work_buffer"] = plan.work_size
        return graph

    def figures(self, loaded: Mapping[str, ConvGraph]) -> Figures:
        (graph,) = loaded.values()
        return {"compute_buffer": sum(graph.buffers.values()), **graph.buffers}

    def close(self) -> None:
        self._cleanup.close()

    def _open_backend(self) -> int:
        ggml, wanted = self.ggml, self.options.backend
        found = []
        for index in range(ggml.backend_dev_count()):
            device = ggml.backend_dev_get(index)
            registry = ggml.backend_dev_backend_reg(device)
            found.append(ggml.backend_reg_name(registry).decode())
            if found[-1] in _REGISTRY_NAMES[wanted] and (
                backend := ggml.backend_dev_init(device, None)
            ):
                self._cleanup.callback(ggml.backend_free, backend)
                setter = ggml.backend_reg_get_proc_address(registry, b"ggml_backend_set_n_threads")
                if setter:
                    prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int)
                    prototype(setter)(backend, self._threads)
                return int(backend)
        raise EngineUnavailableError(
            f"{ggml.path} has no {wanted} device, only: {', '.join(found) or 'none'}"
        )
