"""Reads what a saved ONNX pipeline's models need, without opening a session."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfsuite.base.onnx_files import without_weights
from perfsuite.errors import CaseError
from perfsuite.sdk import OnnxComponent


def external_data(model: Path) -> list[str]:
    """The files that hold its weights, whether or not they are there."""
    entries = (entry for tensor in _graph(model).initializer for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def require_fit(model: Path, call: Mapping[str, Any], *, names_outputs: bool) -> None:
    """`call` is how the pipeline calls it."""
    advice = "Check `family` and the job's sizes."
    for name, tensor in OnnxComponent(model, lambda _: {}).signature().items():
        if name not in call["inputs"]:
            raise CaseError(f"{model} takes {name}, which the pipeline does not give. {advice}")
        given = call["inputs"][name][1]
        sizes = zip(tensor.shape, given, strict=False)
        if any(isinstance(size, int) and size != ours for size, ours in sizes):
            shape = list(tensor.shape)
            raise CaseError(f"{model} takes {name} as {shape}, and would get {given}. {advice}")
    outputs = {output.name for output in _graph(model).output}
    if names_outputs and (absent := sorted(set(call["outputs"]) - outputs)):
        raise CaseError(f"{model} does not give {absent[0]}, which the pipeline needs. {advice}")


def _graph(model: Path) -> Any:
    return without_weights(model, extra="diffusion").graph
