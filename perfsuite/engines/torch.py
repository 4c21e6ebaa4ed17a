"""Eager PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from perfsuite.errors import EngineUnavailableError
from perfsuite.interface import (
    Call,
    Component,
    Engine,
    Prepared,
    PythonComponent,
    Runner,
    Tensors,
    TorchModel,
    import_library,
)
from perfsuite.options import Doc, EngineOptions, FloatType, one_of


@dataclass(frozen=True, kw_only=True)
class TorchOptions(EngineOptions):
    device: Annotated[str, one_of("cpu", "cuda", "mps", gpu="cuda")] = "cpu"
    dtype: Annotated[FloatType | None, Doc("Casts weights and floating-point inputs.")] = None
    channels_last: Annotated[bool, Doc("Lays out 4-D weights and inputs as NHWC.")] = False


class TorchRunner(Runner):
    def __init__(self, model: TorchModel, *, place: Callable[[Any], Any]) -> None:
        import torch

        # For the rest of the process: entering the mode on every call would be timed.
        self._mode = torch.inference_mode()
        self._mode.__enter__()
        self._model = model
        self._place = place
        self.inputs = {name: place(tensor) for name, tensor in model.inputs.items()}

    def bind(self, inputs: Tensors) -> Call:
        import torch

        placed = {
            name: torch.as_tensor(value).to(self.inputs[name]) for name, value in inputs.items()
        }
        args, kwargs = self._model.arguments({k: self._place(v) for k, v in placed.items()})
        return partial(self._model.module, *args, **kwargs)


class TorchEngine(Engine[TorchOptions]):
    options_type = TorchOptions
    accepts = frozenset({"python"})

    def start(self) -> None:
        torch = import_library("torch", extra="torch")
        if self.options.threads:
            torch.set_num_threads(self.options.threads)
        if self.options.device != "cpu":
            backend = getattr(torch, self.options.device)
            if not backend.is_available():
                raise EngineUnavailableError(
                    f"torch {torch.__version__} sees no {self.options.device} device"
                )
            self.synchronize = backend.synchronize

    def load(self, component: Component, prepared: Prepared) -> Runner:
        import torch

        assert isinstance(component, PythonComponent)
        model = component.build_model("torch")
        model.module.to(self.options.device)
        if self.options.dtype:
            model.module.to(getattr(torch, self.options.dtype))
        if self.options.channels_last:
            # Module.to(memory_format=...) raises on 5-D weights.
            for weight in [*model.module.parameters(), *model.module.buffers()]:
                weight.data = self._lay_out(weight.data)
        return TorchRunner(model, place=self._place)

    def _place(self, tensor: Any) -> Any:
        import torch

        tensor = tensor.to(self.options.device)
        if self.options.dtype and tensor.is_floating_point():
            tensor = tensor.to(getattr(torch, self.options.dtype))
        return self._lay_out(tensor)

    def _lay_out(self, tensor: Any) -> Any:
        import torch

        if self.options.channels_last and tensor.dim() == 4:
            return tensor.to(memory_format=torch.channels_last)
        return tensor
