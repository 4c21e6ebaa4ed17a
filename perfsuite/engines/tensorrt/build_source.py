"""The ONNX file and the shape profile from which TensorRT builds, by API or by trtexec."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from perfsuite.base import onnx_files
from perfsuite.engines.profiles import Profile, Shape, shape_profile
from perfsuite.engines.tensorrt import float16, operators
from perfsuite.errors import CaseError
from perfsuite.sdk import as_onnx, export_onnx
from perfsuite.sdk.components import Component, OnnxComponent, PythonComponent
from perfsuite.sdk.context import Context, Prepared
from perfsuite.sdk.options import UNDER_TEST, Count, Doc, EngineOptions, Names, Size, Traits, one_of

Version = tuple[int, int]

ENGINE_FILE = "model.engine"

_LONGEST_SHAPE_TENSOR = 64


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
        return replace(super().traits(), gpu="nvidia", tunes=True)


@dataclass(frozen=True)
class BuildSource:
    prepared: Prepared  # of the export, if there was one
    path: Path
    shapes: Mapping[str, Shape]  # of all the inputs
    profile: Profile  # of the inputs that have dynamic axes
    needs_fp16_flag: bool  # and so a network that is not strongly typed
    # Of the inputs that may turn out to be shapes, for whose values an engine is built.
    values: Mapping[str, list[int]] = field(default_factory=dict)

    def key(self) -> list[object]:
        return [onnx_files.digest(self.path), self.profile, self.needs_fp16_flag, self.values]


def build_source(
    component: Component, options: BuildOptions, context: Context, *, version: Version
) -> BuildSource:
    dynamic = options.profile == "dynamic"
    dtype = "float16" if options.fp16 else None
    prepared = export_onnx(
        component, context, opset=options.opset, dtype=dtype, dynamic_batch=dynamic
    )
    model = as_onnx(component, prepared)
    if prepared:  # a file was reviewed with the other components
        review_nodes(model, options, context, version)
    declared = model.signature()
    inputs = model.draw_inputs(declared)
    profile = shape_profile(
        declared, inputs, (options.max_batch or 1) if dynamic else None, context
    )
    still_float32 = options.fp16 and not isinstance(component, PythonComponent)
    shapes = {name: tuple(array.shape) for name, array in inputs.items()}
    values = {
        name: array.ravel().tolist()
        for name, array in inputs.items()
        if array.dtype.kind == "i" and array.ndim <= 1 and array.size <= _LONGEST_SHAPE_TENSOR
    }
    converts = still_float32 and version >= (11, 0)
    path = float16.converted(model.path, context) if converts else model.path
    return BuildSource(prepared, path, shapes, profile, still_float32 and not converts, values)


def review_nodes(
    component: Component, options: BuildOptions, context: Context, version: Version
) -> None:
    """A plugin or a newer parser may take what the table refuses, so then it is only a note."""
    if not isinstance(component, OnnxComponent):
        return
    if refused := "; ".join(operators.refusals(onnx_files.without_weights(component.path))):
        if options.plugins or version > operators.NEWEST_TABLE:
            context.emit("note", f"TensorRT may refuse nodes of the {component.name}: {refused}")
        else:
            raise CaseError(
                f"TensorRT refuses these nodes of the {component.name} ({component.path}): "
                f"{refused}. Folding constants removes most sequences and computed inputs. "
                "For the rest, change the model or name `plugins`."
            )
