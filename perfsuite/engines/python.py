"""Calls what a workload's factory returns, as it is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from perfsuite.components import (
    Call,
    Component,
    Tensors,
    TorchModel,
    require_python,
)
from perfsuite.engines.torch import TorchRunner
from perfsuite.interface import Engine, Prepared, Runner
from perfsuite.options import EngineOptions
from perfsuite.profilers.base import Profiler
from perfsuite.profilers.python import PythonProfiler
from perfsuite.profilers.torch import TorchProfiler


class CallableRunner(Runner):
    def __init__(self, call: Call) -> None:
        self.inputs = {}
        self._call = call

    def bind(self, inputs: Tensors) -> Call:
        return self._call


class PythonEngine(Engine[EngineOptions]):
    options_type = EngineOptions
    accepts = frozenset({"python"})

    def load(self, component: Component, prepared: Prepared) -> Runner:
        built = require_python(component, "python").build()
        if not isinstance(built, TorchModel):
            return CallableRunner(built)
        import torch

        if any(tensor.is_cuda for tensor in built.inputs.values()):
            self.synchronize = torch.cuda.synchronize
        return TorchRunner(built)

    def profiler(self, runners: Mapping[str, Any]) -> Profiler:
        modules = {k: v.model.module for k, v in runners.items() if isinstance(v, TorchRunner)}
        if not modules:
            return PythonProfiler()
        return TorchProfiler(modules, on_gpu=self.synchronize is not None, compiled=False)
