"""Tensors of the types that numpy lacks, such as bfloat16, to and from onnxruntime's values."""

from __future__ import annotations

import ctypes
import math
import re
from typing import Any

from perfsuite.errors import CaseError
from perfsuite.sdk import import_library

_NARROW = re.compile(r"bfloat(16)|float([468])e\w+|u?int([24])")


def is_narrow(dtype: str) -> bool:
    return bool(_NARROW.fullmatch(dtype))


def to_value(array: Any, dtype: str) -> Any:
    """On the CPU. `dtype` is as onnxruntime spells it."""
    import numpy as np
    from onnxruntime import OrtValue

    if not is_narrow(dtype):
        return OrtValue.ortvalue_from_numpy(np.asarray(array, dtype, order="C"))
    onnx = import_library("onnx", extra="onnxruntime", error=CaseError)
    number = onnx.TensorProto.DataType.Value(dtype.upper())
    rounded = np.asarray(array).astype(onnx.helper.tensor_dtype_to_np_dtype(number))
    packed = onnx.numpy_helper.from_array(rounded).raw_data
    value = OrtValue.ortvalue_from_shape_and_type(list(rounded.shape), number)
    ctypes.memmove(value.data_ptr(), packed, len(packed))
    return value


def to_array(value: Any) -> Any:
    """In a wider type that holds it exactly."""
    dtype = value.data_type().removeprefix("tensor(").removesuffix(")").lower()
    if not (narrow := _NARROW.fullmatch(dtype)):
        return value.numpy()
    onnx = import_library("onnx", extra="onnxruntime", error=CaseError)
    bits = int(next(filter(None, narrow.groups())))
    packed = ctypes.string_at(value.data_ptr(), math.ceil(math.prod(value.shape()) * bits / 8))
    tensor = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=packed)
    return onnx.numpy_helper.to_array(tensor).astype("int8" if "int" in dtype else "float32")
