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
        elif node.op_type in ("ArgMax", "ArgMin") and node.inputs[0].dtype == DataType.INT32:
            _search_as_float64(node)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    common.NameFixPass()(model)


def _search_as_float64(node: Any) -> None:
    """CLIP finds its last token so, and the CUDA provider searches only floats. It is exact."""
    import onnx_ir as ir

    cast = ir.node("Cast", node.inputs, {"to": int(ir.DataType.DOUBLE)})
    node.prepend(cast)
    node.replace_input_with(0, cast.outputs[0])
