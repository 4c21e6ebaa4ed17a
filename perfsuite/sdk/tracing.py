"""Casts and traces a torch model for an exporter, and caches what the exporter makes of it."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite.base import leaves, tensors
from perfsuite.base.files import digest_files
from perfsuite.base.libraries import import_library, library_stamp
from perfsuite.errors import CaseError
from perfsuite.sdk.components import PythonComponent, Tensors, TorchModel
from perfsuite.sdk.context import Context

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
    """Give the cache folder that `write` filled. `key` covers whatever else `write` depends on.

    The first `dynamic_axes` of each input stay open.
    """
    traced = None
    if component.identity:
        content = component.identity()
    else:
        # Only the graph itself tells whether a factory's code, files or variables changed it.
        traced = _trace(component, engine, dtype, dynamic_axes)
        content = _digest_program(traced)
    code = digest_files(map(Path, (__file__, leaves.__file__, tensors.__file__)))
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
    model = cast(component.build_model(engine), dtype)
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
    """Wrap the model so that it maps tensors to tensors. A call fills in `output_names`."""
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


def cast(model: TorchModel, dtype: str | None) -> TorchModel:
    """Integer inputs stay integers, and layers that the model keeps in float32 stay so."""
    import torch

    if dtype is None:
        return model
    if dtype == "float16" and model.overflows_float16:
        dtype = "float32"
    target = getattr(torch, dtype)
    inputs = {
        name: tensor.to(target)
        if tensor.is_floating_point() and name not in model.exact_inputs
        else tensor
        for name, tensor in model.inputs.items()
    }
    kept = {name: tensor.data for name, tensor in _kept_in_float32(model.module, dtype)}
    module = model.module.to(target)
    for name, tensor in _floats(module) if kept else ():
        if name in kept:
            tensor.data = kept[name].float()
    return dataclasses.replace(model, module=module, inputs=inputs)


def _kept_in_float32(module: Any, dtype: str) -> Iterator[tuple[str, Any]]:
    """Find the tensors that from_pretrained, in transformers or diffusers, would not narrow."""
    if dtype not in ("float16", "bfloat16"):
        return
    for prefix, model in module.named_modules():
        always = getattr(model, "_keep_in_fp32_modules_strict", None) or ()
        usual = getattr(model, "_keep_in_fp32_modules", None) or ()
        is_of_transformers = hasattr(model, "_keep_in_fp32_modules_strict")
        layers = [*always, *(() if is_of_transformers and dtype == "bfloat16" else usual)]
        for name, tensor in _floats(model, prefix) if layers else ():
            if any(f".{layer}." in f".{name.removeprefix(prefix)}." for layer in layers):
                yield name, tensor


def _floats(module: Any, prefix: str = "") -> list[tuple[str, Any]]:
    tensors = [*module.named_parameters(prefix), *module.named_buffers(prefix)]
    return [(name, tensor) for name, tensor in tensors if tensor.is_floating_point()]
