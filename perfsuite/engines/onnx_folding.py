"""Turns the exporter's raw graph into one that TensorRT and the CUDA provider can run whole.

The raw graph splits tensors through sequences, and computes constants such as axes at run time.
The exporter's own optimizer would mend that, but its rewrites drop tiny epsilons, which turns
Sana's VAE into all NaN. Folding constants alone changes no arithmetic.
"""

from __future__ import annotations

from typing import Any

_SPLIT_COUNTS_FROM = 18  # the opset that gave Split its `num_outputs`


def fold(model: Any) -> None:
    """Changes an onnx_ir model in place."""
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
