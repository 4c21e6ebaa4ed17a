"""Facts about an ONNX file, and its conversion to float16."""

from __future__ import annotations

import mmap
import re
from pathlib import Path

from perfsuite.base.files import digest_files
from perfsuite.base.libraries import library_stamp
from perfsuite.errors import CaseError
from perfsuite.sdk.components import TensorType
from perfsuite.sdk.interface import Context, import_library

# How protobuf stores the entry {"location": NAME} of a tensor with external data, up to NAME's
# length. Finding it needs no onnx package.
_EXTERNAL_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")


def with_external_data(model: Path) -> list[Path]:
    names = set()
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        for start, size in [(m.end(), m[1]) for m in _EXTERNAL_LOCATION.finditer(data)]:
            length = size[0] if len(size) == 1 else size[0] - 0x80 + (size[1] << 7)
            names.add(data[start : start + length].decode(errors="replace"))
    return [model, *filter(Path.is_file, (model.parent / name for name in sorted(names)))]


def digest(model: Path) -> str:
    return digest_files(with_external_data(model))


def signature(model: Path) -> dict[str, TensorType]:
    onnx = import_library("onnx", extra="tensorrt", error=CaseError)
    try:
        graph = onnx.load(model, load_external_data=False).graph
    except Exception as error:  # protobuf's
        raise CaseError(f"{model} is not an ONNX model: {error}") from error
    weights = {tensor.name for tensor in graph.initializer}
    tensors = {each.name: each.type.tensor_type for each in graph.input if each.name not in weights}
    return {
        name: TensorType(
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name,
            tuple(
                d.dim_value if d.dim_value > 0 else d.dim_param or None for d in tensor.shape.dim
            ),
        )
        for name, tensor in tensors.items()
    }


def in_float16(model: Path, context: Context) -> Path:
    """TensorRT 11 has no fp16 switch, and follows the model's own types. Inputs keep theirs."""

    def convert(folder: Path) -> None:
        onnx = import_library("onnx", extra="tensorrt", error=CaseError)
        tools = import_library("onnxruntime.transformers.float16", extra="onnxruntime")
        graph_tools = import_library("onnxruntime.transformers.onnx_model", extra="onnxruntime")
        converted = tools.convert_float_to_float16(onnx.load(model), keep_io_types=True)
        graph_tools.OnnxModel(converted).topological_sort()  # the new casts come last
        onnx.save(converted, folder / "model.onnx", save_as_external_data=True, location="weights")

    key = ["float16", digest(model), library_stamp("onnxruntime")]
    return context.cache.fetch("exports", key, convert) / "model.onnx"
