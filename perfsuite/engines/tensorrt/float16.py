"""Converts an ONNX file to float16, as TensorRT 11 has no switch and follows the model's types."""

from pathlib import Path
from typing import Any

from perfsuite.base import onnx_files
from perfsuite.base.files import digest_files
from perfsuite.base.libraries import library_stamp
from perfsuite.engines import onnx_graph
from perfsuite.errors import CaseError
from perfsuite.sdk import Context, import_library


def converted(path: Path, context: Context) -> Path:
    """Inputs and outputs keep their types."""

    def convert(folder: Path) -> None:
        onnx = import_library("onnx", extra="tensorrt", error=CaseError)
        # onnxruntime has one too, but would clash with a project's onnxruntime-gpu.
        tools = import_library("onnxconverter_common.float16", extra="tensorrt", error=CaseError)
        context.emit("progress", "converting to float16")
        # Inference takes the model as one message, of 2 GB at most, so the weights come after it.
        model = onnx.shape_inference.infer_shapes(onnx_files.without_weights(path))
        _read_weights(model, path.parent)
        model = tools.convert_float_to_float16(model, keep_io_types=True, disable_shape_infer=True)
        onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")

    code = digest_files([Path(__file__)])
    key = ["float16", onnx_files.digest(path), library_stamp("onnxconverter_common"), code]
    return context.cache.fetch("exports", key, convert) / "model.onnx"


def _read_weights(model: Any, folder: Path) -> None:
    """onnx's own reader refuses links, of which the Hub's cache is made."""
    from onnx.external_data_helper import ExternalDataInfo, uses_external_data

    for tensor in filter(uses_external_data, onnx_graph.constants(model)):
        place = ExternalDataInfo(tensor)
        file = folder / place.location
        if Path(place.location).is_absolute() or ".." in file.relative_to(folder).parts:
            raise CaseError(f"the model keeps weights outside its folder, in {place.location}")
        try:
            with file.open("rb") as stream:
                stream.seek(place.offset or 0)
                tensor.raw_data = stream.read(place.length or -1)
        except OSError as error:
            raise CaseError(f"cannot read the model's weights, {file}: {error.strerror}") from error
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
