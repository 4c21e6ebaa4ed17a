"""Calls an ONNX Runtime session, with or without I/O binding."""

import ctypes
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from perfsuite.base.tensors import coarsest, to_numpy
from perfsuite.engines import nvtx_marks
from perfsuite.errors import CaseError
from perfsuite.sdk import Call, LoadedComponent, Tensors, TensorType, import_library, output_name

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}
_ONNX_BFLOAT16 = 16  # numpy has no such type, so it is bound by ONNX's number

# These are the types that numpy lacks, with their bits.
_NARROW = re.compile(r"bfloat(16)|float([468])e\w+|u?int([24])")


class LoadedSession(LoadedComponent):
    def __init__(
        self,
        session: Any,
        draw_inputs: Callable[[Mapping[str, TensorType]], Tensors],
        *,
        bound_to: tuple[str, int] | None,
        replays_graph: bool = False,
        nvtx_label: str | None = None,
    ) -> None:
        self.session = session
        self._run = nvtx_marks.marked(session.run, nvtx_label)
        self._run_values = nvtx_marks.marked(self._run_on_values, nvtx_label)
        self._run_bound = nvtx_marks.marked(self._run_and_wait, nvtx_label)
        self._bound_to = bound_to
        self._replays_graph = replays_graph
        self._output_names = [output.name for output in session.get_outputs()]
        self._plain_names = [output_name(name) for name in self._output_names]
        self.signature = {node.name: _tensor_type(node) for node in session.get_inputs()}
        self._sequences = {node.name for node in session.get_inputs() if "seq(" in node.type}
        ends = [_element(node) for node in (*session.get_inputs(), *session.get_outputs())]
        self._has_narrow_ends = any(map(_is_narrow, ends))
        self._binding: Any = None
        self._buffers: dict[str, Any] = {}
        self.inputs = draw_inputs(self.signature)
        self.precision = coarsest(
            [*(each.dtype for each in self.signature.values()), *{"bfloat16"} & {*ends}]
        )
        if bound_to and bound_to[0] != "cpu":
            self.device = "{}:{}".format(*bound_to)

    def bind(self, inputs: Tensors) -> Call:
        import numpy as np

        arrays = {name: to_numpy(self._ranked(inputs, name)) for name in self.signature}
        if self._has_narrow_ends:
            if self._replays_graph:
                raise CaseError("cuda_graph needs inputs and outputs of types that numpy has")
            values = {k: _to_value(arrays[k], t.dtype) for k, t in self.signature.items()}
            if self._bound_to is None:
                return partial(self._run_values, values)
            return self._bind_values(values, *self._bound_to)
        feed: dict[str, Any] = {
            name: np.asarray(arrays[name], dtype=tensor.dtype, order="C")
            for name, tensor in self.signature.items()
        }
        feed |= {name: list(map(np.asarray, np.atleast_1d(feed[name]))) for name in self._sequences}
        if self._bound_to is None:
            return partial(self._run, self._output_names, feed)
        return self._bind_on_device(feed, *self._bound_to)

    def named(self, result: Any) -> Any:
        if self._has_narrow_ends:
            values = result if self._bound_to is None else self._on_host(result.get_outputs())
            arrays = list(map(_to_array, values))
        else:
            arrays = result if self._bound_to is None else result.copy_outputs_to_cpu()
        return dict(zip(self._plain_names, arrays, strict=True))

    def invoke(self, inputs: Tensors) -> Any:
        """With I/O binding, torch's memory is read in place and the outputs become torch's."""
        if self._bound_to is None:
            return super().invoke(inputs)
        import torch

        tensors = {
            name: self._ranked(inputs, name).to(self.device, getattr(torch, t.dtype)).contiguous()
            for name, t in self.signature.items()
        }
        if self._replays_graph and self._binding:  # a graph reads the addresses that it captured
            for name, tensor in tensors.items():
                self._buffers[name].copy_(tensor)
        else:
            self._buffers = {k: v.clone() if self._replays_graph else v for k, v in tensors.items()}
            self._binding = self._bind_pointers(self._buffers, *self._bound_to)
        if self.device != "cpu":
            torch.cuda.current_stream(self.device).synchronize()  # the session has another stream
        self._run_bound(self._binding, self._buffers)
        outputs = [torch.from_dlpack(value) for value in self._binding.get_outputs()]
        if self._replays_graph:
            outputs = [tensor.clone() for tensor in outputs]
        return dict(zip(self._plain_names, outputs, strict=True))

    def _ranked(self, inputs: Tensors, name: str) -> Any:
        """Some exports take a scalar, such as a timestep, as a list of one."""
        value = inputs[name]
        is_scalar = getattr(value, "ndim", None) == 0
        return value[None] if is_scalar and len(self.signature[name].shape) == 1 else value

    def _bind_pointers(self, tensors: Tensors, device: str, index: int) -> Any:
        import numpy as np

        binding = self._new_binding(device, index)
        for name, tensor in tensors.items():
            dtype = self.signature[name].dtype
            element = _ONNX_BFLOAT16 if dtype == "bfloat16" else np.dtype(dtype).type
            binding.bind_input(name, device, index, element, tuple(tensor.shape), tensor.data_ptr())
        return binding

    def _bind_on_device(self, feed: Tensors, device: str, index: int) -> Call:
        from onnxruntime import OrtValue

        if self._replays_graph and self._binding:
            for name, value in self._buffers.items():
                value.update_inplace(feed[name])
            return partial(self._run_bound, self._binding, self._buffers)
        binding = self._new_binding(device, index)
        held = {name: OrtValue.ortvalue_from_numpy(feed[name], device, index) for name in feed}
        for name, value in held.items():
            binding.bind_ortvalue_input(name, value)
        self._binding, self._buffers = binding, held
        return partial(self._run_bound, binding, held)

    def _bind_values(self, values: Tensors, device: str, index: int) -> Call:
        """onnxruntime copies a value to its node's device as it is bound, and so not in a call."""
        binding = self._new_binding(device, index)
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        binding.synchronize_inputs()
        return partial(self._run_bound, binding, values)

    def _on_host(self, values: Sequence[Any]) -> list[Any]:
        from onnxruntime import OrtValue

        copies = [
            OrtValue.ortvalue_from_shape_and_type(v.shape(), v.element_type()) for v in values
        ]
        for copy, value in zip(copies, values, strict=True):
            copy.update_inplace(value)
        return copies

    def _run_on_values(self, values: Tensors) -> Any:
        return self.session.run_with_ort_values(self._output_names, values)

    def _run_and_wait(self, binding: Any, _keep_alive: object) -> Any:
        self.session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return binding

    def _new_binding(self, device: str, index: int) -> Any:
        binding = self.session.io_binding()
        for name in self._output_names:
            binding.bind_output(name, device, index)
        return binding


def _tensor_type(node: Any) -> TensorType:
    """A sequence is drawn as one tensor, with an axis more."""
    if "map(" in node.type or not _element(node):
        raise CaseError(f"input {node.name!r} is a {node.type}; only tensors can be generated")
    return TensorType(_element(node), tuple(node.shape))


def _element(node: Any) -> str:
    found = re.search(r"\btensor\((\w+)\)", node.type)
    return _NUMPY_NAMES.get(found[1], found[1].lower()) if found else ""


def _is_narrow(dtype: str) -> bool:
    return bool(_NARROW.fullmatch(dtype))


def _to_value(array: Any, dtype: str) -> Any:
    """Make an OrtValue on the CPU, of any type. `dtype` is as onnxruntime spells it."""
    import numpy as np
    from onnxruntime import OrtValue

    if not _is_narrow(dtype):
        return OrtValue.ortvalue_from_numpy(np.asarray(array, dtype, order="C"))
    onnx = import_library("onnx", extra="onnxruntime", error=CaseError)
    number = onnx.TensorProto.DataType.Value(dtype.upper())
    rounded = np.asarray(array).astype(onnx.helper.tensor_dtype_to_np_dtype(number))
    packed = onnx.numpy_helper.from_array(rounded).raw_data
    value = OrtValue.ortvalue_from_shape_and_type(list(rounded.shape), number)
    ctypes.memmove(value.data_ptr(), packed, len(packed))
    return value


def _to_array(value: Any) -> Any:
    """Read an OrtValue. A type that numpy lacks becomes a wider one that holds it exactly."""
    dtype = value.data_type().removeprefix("tensor(").removesuffix(")").lower()
    if not (narrow := _NARROW.fullmatch(dtype)):
        return value.numpy()
    onnx = import_library("onnx", extra="onnxruntime", error=CaseError)
    bits = int(next(filter(None, narrow.groups())))
    packed = ctypes.string_at(value.data_ptr(), math.ceil(math.prod(value.shape()) * bits / 8))
    tensor = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=packed)
    return onnx.numpy_helper.to_array(tensor).astype("int8" if "int" in dtype else "float32")
