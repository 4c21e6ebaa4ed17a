"""Traces a torch model for an exporter, and caches what the exporter makes of it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite.base import leaves, tensors
from perfsuite.base.files import digest_files
from perfsuite.base.libraries import library_stamp
from perfsuite.engines import casting
from perfsuite.errors import CaseError
from perfsuite.sdk import Context, PythonComponent, Tensors, TorchModel, import_library

# ONNX has one namespace for inputs and outputs, and a model may use a name for both.
OUTPUT_PREFIX = "out:"

ALL_AXES = 64  # no tensor has more

_INPUTS_FILE = "inputs.npz"


@dataclass(frozen=True)
class Traced:
    program: Any
    inputs: dict[str, Any]
    output_names: list[str]
    overflows_float16: bool


def cached_export(
    component: PythonComponent,
    context: Context,
    write: Callable[[Traced, Path], None],
    *,
    engine: str,
    dtype: str | None,
    key: dict[str, Any],
    dynamic_axes: int = 0,
) -> Path:
    """The cache folder that `write` filled. `key` covers whatever else `write` depends on.

    The first `dynamic_axes` of each input stay open.
    """
    traced = None
    if component.identity:
        content = component.identity()
    else:
        # Only the graph itself tells whether a factory's code, files or variables changed it.
        traced = _trace(component, engine, dtype, dynamic_axes)
        content = _digest_program(traced)
    code = digest_files(map(Path, (__file__, leaves.__file__, tensors.__file__, casting.__file__)))
    key = {
        **key,
        "content": content,
        "dtype": dtype,
        "dynamic_axes": dynamic_axes,
        "tracer": [code, library_stamp("torch")],
    }

    def build(folder: Path) -> None:
        import numpy as np

        context.emit("progress", f"exporting for {engine}")
        model = traced or _trace(component, engine, dtype, dynamic_axes)
        # With gradients, T5's attention takes another kernel than it was traced with, and fails.
        with import_library("torch", extra="torch", error=CaseError).no_grad():
            write(model, folder)
        np.savez(folder / _INPUTS_FILE, **model.inputs)

    return context.cache.fetch("exports", key, build)


def seeded_inputs(component: PythonComponent, export: Path) -> Tensors:
    import numpy as np

    return component.arrays() if component.arrays else dict(np.load(export / _INPUTS_FILE))


def _trace(component: PythonComponent, engine: str, dtype: str | None, dynamic_axes: int) -> Traced:
    torch = import_library("torch", extra="torch", error=CaseError)
    model = casting.cast(component.build_model(engine), dtype)
    output_names: list[str] = []
    values = tuple(model.inputs.values())
    # torch keeps an axis fixed where the model needs that, and where its size is 1.
    axes = tuple(
        dict.fromkeys(range(min(value.dim(), dynamic_axes)), torch.export.Dim.AUTO) or None
        for value in values
    )
    with torch.no_grad():
        program = torch.export.export(
            _with_flat_tensors(model, output_names),
            values,
            dynamic_shapes=(axes,) if dynamic_axes else None,
            strict=False,
        )
    if not output_names:
        raise CaseError("the module returns no tensor, so it cannot be exported")
    inputs = {name: tensors.to_numpy(tensor) for name, tensor in model.inputs.items()}
    return Traced(program, inputs, output_names, model.overflows_float16)


def _with_flat_tensors(model: TorchModel, output_names: list[str]) -> Any:
    """A module from tensors to tensors. Calling it fills in `output_names`."""
    import torch

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model.module

        def forward(self, *values: Any) -> tuple[Any, ...]:
            args, kwargs = model.arguments(dict(zip(model.inputs, values, strict=True)))
            found = leaves.flatten(self.model(*args, **kwargs))
            outputs = {name: leaf for name, leaf in found.items() if torch.is_tensor(leaf)}
            output_names[:] = outputs
            return tuple(outputs.values())

    flat = Flat()
    flat.training = False
    return flat


def _digest_program(traced: Traced) -> str:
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
