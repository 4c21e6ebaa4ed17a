"""The forms in which a workload hands its components to an engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite.base.libraries import import_library
from perfsuite.base.onnx_files import without_weights
from perfsuite.errors import CaseError
from perfsuite.sdk.geometry import Geometry

Call = Callable[[], Any]
Tensors = Mapping[str, Any]


@dataclass(frozen=True)
class TensorType:
    dtype: str
    shape: tuple[int | str | None, ...]  # a dynamic axis is its name, or None


@dataclass(frozen=True)
class TorchModel:
    module: Any
    inputs: Tensors
    # Arranges named inputs as the module's positional and keyword arguments.
    arguments: Callable[[Tensors], tuple[tuple[Any, ...], dict[str, Any]]] = lambda inputs: (
        (),
        dict(inputs),
    )
    # Inputs that an engine must not cast, such as timesteps, which bfloat16 would round.
    exact_inputs: frozenset[str] = frozenset()
    overflows_float16: bool = False  # then float32 is used in its place


@dataclass(frozen=True)
class PythonComponent:
    """The form "python". Built by running code: a torch module with its inputs, or a callable."""

    build: Callable[[], TorchModel | Call]
    # JSON that changes whenever the model does. Without it, an export is keyed by tracing.
    identity: Callable[[], object] | None = None
    # The inputs as arrays, where `identity` covers only their shapes.
    arrays: Callable[[], Tensors] | None = None
    name: str = "model"  # by which an engine's options may single it out
    is_dynamic: bool = False  # later calls have inputs of other shapes

    def build_model(self, engine: str) -> TorchModel:
        built = self.build()
        if not isinstance(built, TorchModel):
            raise CaseError(
                f"the factory returned a plain callable, which the {engine} engine cannot run. "
                'Return (module, inputs), or use an engine with kind = "python".'
            )
        return built


@dataclass(frozen=True)
class OnnxComponent:
    """The form "onnx"."""

    path: Path
    draw_inputs: Callable[[Mapping[str, TensorType]], Tensors]
    name: str = "model"

    def signature(self) -> dict[str, TensorType]:
        """Its inputs, for a library that cannot tell them. Needs the onnx package."""
        onnx = import_library("onnx", error=CaseError)
        graph = without_weights(self.path).graph
        weights = {tensor.name for tensor in graph.initializer}
        tensors = {
            each.name: each.type.tensor_type for each in graph.input if each.name not in weights
        }
        return {
            name: TensorType(
                onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name,
                tuple(
                    d.dim_value if d.dim_value > 0 else d.dim_param or None
                    for d in tensor.shape.dim
                ),
            )
            for name, tensor in tensors.items()
        }


@dataclass(frozen=True)
class PlanComponent:
    """The form "plan": a saved TensorRT engine."""

    path: Path
    draw_inputs: Callable[[Mapping[str, TensorType]], Tensors]
    shapes: Mapping[str, tuple[int, ...]]  # those that the matrix gives


@dataclass(frozen=True)
class PipelineComponent:
    """The form "pipeline": a whole diffusers folder, for an engine with a pipeline of its own."""

    folder: Path
    identity: Callable[[], object]
    dtype: str
    is_onnx: bool
    # Fills an empty folder with just what is to run, under plain names. `folder` may also hold
    # other variants and formats, and lack the parts that the job does not need.
    lay_out: Callable[[Path], None] | None = None


@dataclass(frozen=True)
class ConvComponent:
    """The form "conv". The arrays are laid out as torch's."""

    geometry: Geometry
    kernel_dtype: str
    layout: str
    draw_kernel: Callable[[], Any]
    draw_input: Callable[[], Any]


@dataclass(frozen=True)
class GenerationComponent:
    """The form "generation", and "completion" for an engine that has the weights itself."""

    folder: Path  # as save_pretrained writes it. For "completion" it may lack the weights.
    name_or_path: str  # as the matrix has it
    identity: Callable[[], object]  # JSON that changes whenever the files do
    is_encoder_decoder: bool
    longest: int  # tokens, of a prompt with its answer
    sample: Tensors  # for `bind`, as a timed call has them
    name: str = "model"


Component = (
    PythonComponent
    | OnnxComponent
    | PlanComponent
    | PipelineComponent
    | ConvComponent
    | GenerationComponent
)


def require_python(component: Component, engine: str) -> PythonComponent:
    if not isinstance(component, PythonComponent):
        raise CaseError(f"these weights are saved as ONNX, which the {engine} engine cannot run")
    return component
