"""Gives any component as an ONNX file, exporting a torch model once for each content."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from perfsuite.base.files import digest_files
from perfsuite.base.libraries import import_library, library_stamp
from perfsuite.errors import CaseError
from perfsuite.sdk.components import Component, OnnxComponent, PythonComponent
from perfsuite.sdk.context import Context, Prepared
from perfsuite.sdk.tracing import Traced, cached_export, seeded_inputs

# This key is in the metadata of a model that must not be computed in float16.
OVERFLOWS_FLOAT16 = "perfsuite.overflows_float16"

# ONNX has one namespace for inputs and outputs, and a model may use a name for both.
_OUTPUT_PREFIX = "out:"
_ALL_AXES = 64  # No tensor has more.
_MODEL_FILE = "model.onnx"
_EXPORTING_LIBRARIES = ("onnx", "onnxscript", "onnx_ir")
_SPLIT_COUNTS_FROM = 18  # the opset that gave Split its `num_outputs`


def export_onnx(
    component: Component,
    context: Context,
    *,
    opset: int | None = None,
    optimize: bool = False,
    dtype: str | None = None,
    dynamic_batch: bool = False,
    all_dynamic: bool = False,
) -> Prepared:
    """Export a torch model, in `Engine.prepare`. An ONNX file needs nothing done.

    With `all_dynamic`, every axis stays open that can, if the workload's shapes vary.
    """
    if not isinstance(component, PythonComponent):
        return {}

    def write(traced: Traced, folder: Path) -> None:
        import torch

        import_library("onnxscript", extra="torch", error=CaseError)
        exported = torch.onnx.export(
            traced.program,
            input_names=list(traced.inputs),
            output_names=[_OUTPUT_PREFIX + name for name in traced.output_names],
            opset_version=opset,
            dynamo=True,
            optimize=optimize,
            verbose=False,
        )
        _fold(exported.model)
        if traced.overflows_float16:
            exported.model.metadata_props[OVERFLOWS_FLOAT16] = "1"
        exported.save(folder / _MODEL_FILE, external_data=True)

    key = {
        "options": [opset, optimize],
        "code": digest_files([Path(__file__)]),
        "libraries": {name: library_stamp(name) for name in _EXPORTING_LIBRARIES},
    }
    axes = _ALL_AXES if all_dynamic and component.is_dynamic else int(dynamic_batch)
    folder = cached_export(
        component, context, write, engine="ONNX", dtype=dtype, key=key, dynamic_axes=axes
    )
    return {"export": str(folder)}


def as_onnx(component: Component, prepared: Prepared) -> OnnxComponent:
    """Give the component as an ONNX file. `prepared` is what `export_onnx` returned for it."""
    if isinstance(component, OnnxComponent):
        return component
    assert isinstance(component, PythonComponent)
    folder = Path(prepared["export"])
    return OnnxComponent(
        folder / _MODEL_FILE, lambda _: seeded_inputs(component, folder), component.name
    )


def output_name(exported: str) -> str:
    """Give an output of an ONNX file the name that it has on other engines."""
    return exported.removeprefix(_OUTPUT_PREFIX)


def _fold(model: Any) -> None:
    """Turn the exporter's raw graph, in place, into one that TensorRT and CUDA can run whole.

    The raw graph splits tensors through sequences, and computes constants such as axes at run time.
    The exporter's own optimizer would mend that, but its rewrites drop tiny epsilons, which turns
    Sana's VAE into all NaN. Folding constants alone changes no arithmetic.
    """
    from onnx_ir import DataType
    from onnx_ir.passes import common
    from onnxscript import optimizer

    optimizer.fold_constants(model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(model)
    for node in list(model.graph.all_nodes()):
        if node.op_type == "Split" and model.opset_imports[""] < _SPLIT_COUNTS_FROM:
            node.attributes.pop("num_outputs", None)  # which folding writes; equal parts need none
        elif node.op_type == "Concat":
            _promote_inputs(node)
        elif node.op_type in ("ArgMax", "ArgMin") and node.inputs[0].dtype == DataType.INT32:
            # CLIP finds its last token so, and the CUDA provider searches only floats. It is exact.
            _cast_input(node, 0, DataType.DOUBLE)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    common.NameFixPass()(model)


def _promote_inputs(node: Any) -> None:
    """torch joins tensors of different types, as SDXL does in float16. ONNX takes only one."""
    dtype = node.outputs[0].dtype
    for index, value in enumerate(node.inputs):
        if dtype is not None and value.dtype not in (None, dtype):
            _cast_input(node, index, dtype)


def _cast_input(node: Any, index: int, dtype: Any) -> None:
    import onnx_ir as ir

    cast = ir.node("Cast", [node.inputs[index]], {"to": int(dtype)})
    node.prepend(cast)
    node.replace_input_with(index, cast.outputs[0])
