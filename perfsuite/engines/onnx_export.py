"""Exports a torch model to ONNX, once for each content."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite import tensors
from perfsuite.errors import CaseError
from perfsuite.files import digest_files
from perfsuite.interface import Context, PythonComponent, TorchModel, import_library
from perfsuite.libraries import library_stamp

MODEL_FILE = "model.onnx"
INPUTS_FILE = "inputs.npz"
# ONNX has one namespace for inputs and outputs, and a model may use a name for both.
OUTPUT_PREFIX = "out:"

_EXPORTING_LIBRARIES = ("torch", "onnx", "onnxscript", "onnx_ir")


@dataclass(frozen=True)
class _Traced:
    program: Any
    inputs: dict[str, Any]
    output_names: list[str]


def export(component: PythonComponent, context: Context, *, opset: int | None) -> Path:
    """The cache folder that holds the component's ONNX model and its seeded inputs."""
    traced = None
    if component.identity:
        content = component.identity()
    else:
        # Only the graph itself tells whether a factory's code, files or variables changed it.
        traced = _trace(component)
        content = _digest_program(traced)
    key = {
        "content": content,
        "opset": opset,
        "code": digest_files([Path(__file__), Path(tensors.__file__)]),
        "libraries": {name: library_stamp(name) for name in _EXPORTING_LIBRARIES},
    }

    def build(folder: Path) -> None:
        context.emit("progress", "exporting to ONNX")
        _write(traced or _trace(component), folder, opset)

    return context.cache.fetch("exports", key, build)


def _trace(component: PythonComponent) -> _Traced:
    torch = import_library("torch", extra="torch", error=CaseError)
    model = component.build_model("onnxruntime")
    output_names: list[str] = []
    with torch.no_grad():
        program = torch.export.export(
            _with_flat_tensors(model, output_names), tuple(model.inputs.values()), strict=False
        )
    if not output_names:
        raise CaseError("the module returns no tensor, so it cannot be exported to ONNX")
    inputs = {name: tensors.to_numpy(tensor) for name, tensor in model.inputs.items()}
    return _Traced(program, inputs, output_names)


def _with_flat_tensors(model: TorchModel, output_names: list[str]) -> Any:
    """A module from tensors to tensors. Calling it fills in `output_names`."""
    import torch

    class Flat(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model.module

        def forward(self, *values: Any) -> tuple[Any, ...]:
            args, kwargs = model.arguments(dict(zip(model.inputs, values, strict=True)))
            leaves = tensors.flatten(self.model(*args, **kwargs))
            outputs = {name: leaf for name, leaf in leaves.items() if torch.is_tensor(leaf)}
            output_names[:] = outputs
            return tuple(outputs.values())

    flat = Flat()
    flat.training = False
    return flat


def _digest_program(traced: _Traced) -> str:
    import torch

    program = traced.program
    graphs = [part.code for part in program.graph_module.modules() if hasattr(part, "code")]
    digest = hashlib.sha256(repr((graphs, traced.output_names)).encode())
    for group in (program.state_dict, program.constants, traced.inputs):
        for name, value in group.items():
            array = tensors.to_numpy(value) if torch.is_tensor(value) else value
            digest.update(repr((name, str(value.dtype), array.shape)).encode())
            digest.update(array.tobytes())
    return digest.hexdigest()


def _write(traced: _Traced, folder: Path, opset: int | None) -> None:
    import numpy as np
    import torch

    import_library("onnxscript", extra="torch", error=CaseError)
    torch.onnx.export(
        traced.program,
        f=folder / MODEL_FILE,
        input_names=list(traced.inputs),
        output_names=[OUTPUT_PREFIX + name for name in traced.output_names],
        opset_version=opset,
        dynamo=True,
        external_data=True,
        # The exporter's optimizer drops tiny epsilons, which turns some models into all NaN.
        # Engines optimize the graph themselves.
        optimize=False,
        verbose=False,
    )
    np.savez(folder / INPUTS_FILE, **traced.inputs)
