"""Calls what a workload's factory returns, as it is."""

from __future__ import annotations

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
