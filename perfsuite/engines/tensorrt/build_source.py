"""The ONNX file and the shape profile from which TensorRT builds, by API or by trtexec."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from perfsuite.base import onnx_files
from perfsuite.base.libraries import import_library, library_stamp
from perfsuite.engines import onnx_export
from perfsuite.errors import CaseError
from perfsuite.sdk.components import Component, PythonComponent
from perfsuite.sdk.context import Context, Prepared
from perfsuite.sdk.options import UNDER_TEST, Count, Doc, EngineOptions, Names, Size, Traits, one_of

Shape = tuple[int, ...]
Profile = Mapping[str, tuple[Shape, Shape, Shape]]  # the smallest, the timed and the largest

ENGINE_FILE = "model.engine"


@dataclass(frozen=True, kw_only=True)
class BuildOptions(EngineOptions):
    fp16: Annotated[bool, UNDER_TEST] = False
    tf32: Annotated[bool, UNDER_TEST, Doc("Lets it round float32 factors to ten bits.")] = True
    workspace: Annotated[Size | None, UNDER_TEST, Doc("The builder's limit on scratch memory.")] = (
        None
    )
    profile: Annotated[
        str, UNDER_TEST, one_of("static", "dynamic"), Doc("dynamic: any batch from 1 to max_batch.")
    ] = "static"
    max_batch: Annotated[Count | None, UNDER_TEST] = None
    plugins: Annotated[Names | None, UNDER_TEST, Doc("Shared libraries to load first.")] = None
    opset: Annotated[Count | None, UNDER_TEST] = None

    def __post_init__(self) -> None:
        if self.max_batch and self.profile == "static":
            raise ValueError('max_batch needs profile = "dynamic".')

    def traits(self) -> Traits:
        return replace(super().traits(), gpu="nvidia")


@dataclass(frozen=True)
class BuildSource:
    prepared: Prepared  # of the export, if there was one
    path: Path
    shapes: Mapping[str, Shape]  # of all the inputs
    profile: Profile  # of the inputs that have dynamic axes
    needs_fp16_flag: bool  # and so a network that is not strongly typed

    def key(self) -> list[object]:
        return [onnx_files.digest(self.path), self.profile, self.needs_fp16_flag]


def build_source(
    component: Component, options: BuildOptions, context: Context, *, major: int
) -> BuildSource:
    dynamic = options.profile == "dynamic"
    dtype = "float16" if options.fp16 else None
    prepared = onnx_export.prepare(
        component, context, opset=options.opset, dtype=dtype, dynamic_batch=dynamic
    )
    model = onnx_export.as_onnx(component, prepared)
    declared = model.signature()
    inputs = model.draw_inputs(declared)
    profile = {}
    for name, tensor in declared.items():
        if not all(isinstance(axis, int) for axis in tensor.shape):
            timed = smallest = largest = tuple(inputs[name].shape) or (1,)
            if dynamic and not isinstance(tensor.shape[0], int):
                smallest = (1, *timed[1:])
                largest = (max(options.max_batch or 1, timed[0]), *timed[1:])
            profile[name] = smallest, timed, largest
    if dynamic and all(low == high for low, _, high in profile.values()):
        context.emit("note", "a model has no dynamic batch axis, so its profile is static")
    still_float32 = options.fp16 and not isinstance(component, PythonComponent)
    shapes = {name: tuple(array.shape) for name, array in inputs.items()}
    converts = still_float32 and major >= 11
    path = _in_float16(model.path, context) if converts else model.path
    return BuildSource(prepared, path, shapes, profile, still_float32 and not converts)


def _in_float16(model: Path, context: Context) -> Path:
    """TensorRT 11 has no fp16 switch, and follows the model's own types. Inputs keep theirs."""

    def convert(folder: Path) -> None:
        onnx = import_library("onnx", extra="tensorrt", error=CaseError)
        tools = import_library("onnxruntime.transformers.float16", extra="onnxruntime")
        graph_tools = import_library("onnxruntime.transformers.onnx_model", extra="onnxruntime")
        converted = tools.convert_float_to_float16(onnx.load(model), keep_io_types=True)
        graph_tools.OnnxModel(converted).topological_sort()  # the new casts come last
        onnx.save(converted, folder / "model.onnx", save_as_external_data=True, location="weights")

    key = ["float16", onnx_files.digest(model), library_stamp("onnxruntime")]
    return context.cache.fetch("exports", key, convert) / "model.onnx"
