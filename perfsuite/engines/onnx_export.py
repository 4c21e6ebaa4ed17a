"""Gives any component as an ONNX file, exporting a torch model once for each content."""

from __future__ import annotations

from pathlib import Path

from perfsuite.base.files import digest_files
from perfsuite.base.libraries import import_library, library_stamp
from perfsuite.engines import onnx_folding
from perfsuite.engines.tracing import ALL_AXES, OUTPUT_PREFIX, Traced, cached_export, seeded_inputs
from perfsuite.errors import CaseError
from perfsuite.sdk.components import Component, OnnxComponent, PythonComponent
from perfsuite.sdk.context import Context, Prepared

# In the metadata of a model that must not be computed in float16.
OVERFLOWS_FLOAT16 = "perfsuite.overflows_float16"

_MODEL_FILE = "model.onnx"
_EXPORTING_LIBRARIES = ("onnx", "onnxscript", "onnx_ir")


def prepare(
    component: Component,
    context: Context,
    *,
    opset: int | None,
    optimize: bool = False,
    dtype: str | None = None,
    dynamic_batch: bool = False,
    all_dynamic: bool = False,
) -> Prepared:
    """With `all_dynamic`, every axis stays open that can, if the workload's shapes vary."""
    if not isinstance(component, PythonComponent):
        return {}

    def write(traced: Traced, folder: Path) -> None:
        import torch

        import_library("onnxscript", extra="torch", error=CaseError)
        exported = torch.onnx.export(
            traced.program,
            input_names=list(traced.inputs),
            output_names=[OUTPUT_PREFIX + name for name in traced.output_names],
            opset_version=opset,
            dynamo=True,
            optimize=optimize,
            verbose=False,
        )
        onnx_folding.fold(exported.model)
        if traced.overflows_float16:
            exported.model.metadata_props[OVERFLOWS_FLOAT16] = "1"
        exported.save(folder / _MODEL_FILE, external_data=True)

    key = {
        "options": [opset, optimize],
        "code": digest_files([Path(__file__), Path(onnx_folding.__file__)]),
        "libraries": {name: library_stamp(name) for name in _EXPORTING_LIBRARIES},
    }
    axes = ALL_AXES if all_dynamic and component.is_dynamic else int(dynamic_batch)
    folder = cached_export(
        component, context, write, engine="ONNX", dtype=dtype, key=key, dynamic_axes=axes
    )
    return {"export": str(folder)}


def as_onnx(component: Component, prepared: Prepared) -> OnnxComponent:
    if isinstance(component, OnnxComponent):
        return component
    assert isinstance(component, PythonComponent)
    folder = Path(prepared["export"])
    return OnnxComponent(
        folder / _MODEL_FILE, lambda _: seeded_inputs(component, folder), component.name
    )
