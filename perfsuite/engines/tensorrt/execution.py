"""Runs one engine on buffers whose addresses never change, as a CUDA graph needs."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from perfsuite.base.tensors import coarsest, to_numpy
from perfsuite.engines import nvtx_marks
from perfsuite.engines.tensorrt.cuda import Cuda, require
from perfsuite.errors import CaseError
from perfsuite.sdk import Call, LoadedComponent, Tensors, TensorType, output_name

# By name, because the enum's values moved between releases.
_DTYPES = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16"}


@dataclass(frozen=True)
class _Buffer:
    address: int
    dtype: str
    shape: tuple[int, ...]
    size: int


class LoadedEngine(LoadedComponent):
    def __init__(
        self,
        trt: Any,
        cuda: Cuda,
        engine: Any,
        draw_inputs: Callable[[Mapping[str, TensorType]], Tensors],
        *,
        cuda_graph: bool,
        nvtx_label: str | None,
    ) -> None:
        self._cuda = cuda
        self.engine = engine
        self.uses_graph = cuda_graph
        self._run = nvtx_marks.marked(self._launch, nvtx_label)
        self._replay: Callable[[], None] | None = None
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        self.context = require(engine.create_execution_context(strategy), "create a context")
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        inputs = [n for n in names if engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        declared = {name: self._declared(name) for name in inputs}
        self.inputs = draw_inputs(declared)
        for name in inputs:
            shape = tuple(self.inputs[name].shape) or (1,) * len(declared[name].shape)
            require(self.context.set_input_shape(name, shape), f"give {name} the shape {shape}")
        # Inputs that decide shapes are read on the host, before any output's shape is known.
        on_host = [n for n in inputs if engine.get_tensor_location(n) == trt.TensorLocation.HOST]
        self._on_host = {name: self._keep_on_host(name) for name in on_host}
        self._in = {name: self._new_buffer(name) for name in inputs if name not in on_host}
        self._out = {name: self._new_buffer(name) for name in names if name not in inputs}
        self.precision = coarsest(buffer.dtype for buffer in self._out.values())

    @property
    def device(self) -> str:  # type: ignore[override]
        torch = sys.modules.get("torch")
        return "cuda:0" if torch and torch.cuda.is_available() else "cpu"

    def bind(self, inputs: Tensors) -> Call:
        import numpy as np

        self._require_same_shape_inputs(inputs)
        for name, buffer in self._in.items():
            array = np.asarray(to_numpy(inputs[name]), _numpy_type(buffer.dtype), order="C")
            self._upload(name, array.ctypes.data, array.shape)
            self._cuda.synchronize()  # before the array goes
        return self._run

    def named(self, result: Any) -> Any:
        import numpy as np

        arrays = {k: np.empty(b.shape, _numpy_type(b.dtype)) for k, b in self._out.items()}
        return self._download(arrays, lambda array: array.ctypes.data)

    def invoke(self, inputs: Tensors) -> Any:
        import torch

        self._require_same_shape_inputs(inputs)
        held = {k: inputs[k].to(getattr(torch, b.dtype)).contiguous() for k, b in self._in.items()}
        for name, tensor in held.items():
            self._upload(name, tensor.data_ptr(), tuple(tensor.shape))
        self._run()
        tensors = {
            name: torch.empty(b.shape, dtype=getattr(torch, b.dtype), device=self.device)
            for name, b in self._out.items()
        }
        return self._download(tensors, lambda tensor: tensor.data_ptr())

    def release(self) -> None:
        """A context must go before its engine."""
        self._replay = self.context = None
        self.engine = None

    def _launch(self) -> None:
        if self._replay and self.uses_graph:
            return self._replay()
        self._enqueue()
        if self.uses_graph:  # the first run may allocate, which a capture does not allow
            self._cuda.synchronize()
            self._replay = self._cuda.capture(self._enqueue)
        return None

    def _enqueue(self) -> None:
        require(self.context.execute_async_v3(int(self._cuda.stream)), "enqueue the engine")

    def _keep_on_host(self, name: str) -> Any:
        import numpy as np

        array = np.array(to_numpy(self.inputs[name]), self._declared(name).dtype, order="C")
        require(self.context.set_tensor_address(name, array.ctypes.data), f"set {name}")
        return array

    def _require_same_shape_inputs(self, inputs: Tensors) -> None:
        for name, array in self._on_host.items():
            if to_numpy(inputs[name]).ravel().tolist() != array.ravel().tolist():
                raise CaseError(f"{name} decides a shape, and was built as {array.tolist()}")

    def _upload(self, name: str, address: int, shape: tuple[int, ...]) -> None:
        buffer = self._in[name]
        if (shape or (1,)) != (buffer.shape or (1,)):
            raise CaseError(
                f"{name} has shape {list(shape)}; it was built for {list(buffer.shape)}"
            )
        self._cuda.copy(buffer.address, address, buffer.size)

    def _download(self, targets: Tensors, address_of: Callable[[Any], int]) -> dict[str, Any]:
        for name, buffer in self._out.items():
            self._cuda.copy(address_of(targets[name]), buffer.address, buffer.size)
        self._cuda.synchronize()
        return {output_name(name): value for name, value in targets.items()}

    def _declared(self, name: str) -> TensorType:
        dtype = self.engine.get_tensor_dtype(name).name
        shape = tuple(axis if axis >= 0 else None for axis in self.engine.get_tensor_shape(name))
        return TensorType(_DTYPES.get(dtype, dtype.lower()), shape)

    def _new_buffer(self, name: str) -> _Buffer:
        shape = tuple(self.context.get_tensor_shape(name))
        if min(shape, default=0) < 0:
            raise CaseError(f"the shape of {name} depends on the data, which is not supported")
        if (layout := self.engine.get_tensor_format(name).name) != "LINEAR":
            raise CaseError(
                f"{name} has the padded format {layout}. Build the engine with plain inputs and "
                "outputs, or time it with trtexec."
            )
        size = math.prod(shape) * self.engine.get_tensor_dtype(name).itemsize
        address = self._cuda.allocate(size)
        require(self.context.set_tensor_address(name, address), f"set the address of {name}")
        return _Buffer(address, self._declared(name).dtype, shape, size)


def _numpy_type(dtype: str) -> Any:
    if dtype == "bfloat16":
        import ml_dtypes

        return ml_dtypes.bfloat16
    return dtype
