"""OpenCV's DNN module as a perfsuite engine, with the number of layers that it runs as a metric."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from perfsuite.sdk import (
    UNDER_TEST,
    Call,
    CaseError,
    Component,
    Doc,
    Engine,
    EngineOptions,
    Figures,
    LoadedComponent,
    Metric,
    OnnxComponent,
    Prepared,
    Tensors,
    import_library,
)


@dataclass(frozen=True, kw_only=True)
class OpenCvOptions(EngineOptions):
    winograd: Annotated[bool, UNDER_TEST, Doc("Speeds up 3x3 convolutions.")] = True


class LoadedNet(LoadedComponent):
    def __init__(self, net: Any, inputs: Tensors) -> None:
        self.net = net
        self.inputs = inputs
        self._outputs = net.getUnconnectedOutLayersNames()

    def bind(self, inputs: Tensors) -> Call:
        import numpy as np

        for name, seeded in self.inputs.items():
            self.net.setInput(np.ascontiguousarray(inputs[name], seeded.dtype), name)
        return partial(self.net.forward, self._outputs)

    def named(self, result: Any) -> Any:
        return dict(zip(self._outputs, result, strict=True))


class OpenCvEngine(Engine[OpenCvOptions]):
    options_type = OpenCvOptions
    accepts = frozenset({"onnx"})
    # It rises when a change to the model keeps OpenCV from fusing layers.
    metrics = (Metric("layers", "layers", better="lower"),)

    def start(self) -> None:
        self._cv2 = import_library("cv2")
        if self.options.threads:
            self._cv2.setNumThreads(self.options.threads)

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        assert isinstance(component, OnnxComponent)
        try:
            net = self._cv2.dnn.readNetFromONNX(str(component.path))
        except self._cv2.error as error:
            raise CaseError(f"OpenCV cannot load {component.path}: {error}") from error
        net.enableWinograd(self.options.winograd)
        return LoadedNet(net, component.draw_inputs(component.signature()))

    def figures(self, loaded: Mapping[str, LoadedNet]) -> Figures:
        return {"layers": sum(len(part.net.getLayerNames()) for part in loaded.values())}
