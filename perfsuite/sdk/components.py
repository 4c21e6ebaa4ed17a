"""Defines the forms in which a workload hands its components to an engine."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite.base.libraries import import_library
from perfsuite.base.onnx_files import without_weights
from perfsuite.errors import CaseError, suggest

AXES = ("width", "height", "depth")
Call = Callable[[], Any]
Tensors = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """Describes the shape of a convolution. Its axes run width, height, depth, as in ggml."""

    depthwise: bool
    batch: int
    in_channels: int
    out_channels: int
    size: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    def __post_init__(self) -> None:
        for axis, span, room in zip(AXES, self.span, self.padded_size, strict=False):
            if span > room:
                raise ValueError(
                    f"the kernel spans {span} in {axis}, and the padded input only {room}."
                )

    @property
    def span(self) -> tuple[int, ...]:
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    @property
    def padded_size(self) -> tuple[int, ...]:
        return tuple(size + 2 * pad for size, pad in zip(self.size, self.padding, strict=True))

    @property
    def output_size(self) -> tuple[int, ...]:
        per_axis = zip(self.padded_size, self.span, self.stride, strict=True)
        return tuple((room - span) // stride + 1 for room, span, stride in per_axis)

    @property
    def groups(self) -> int:
        return self.in_channels if self.depthwise else 1

    @property
    def terms(self) -> int:
        """Count the products that are summed for each element of the output."""
        return self.in_channels // self.groups * math.prod(self.kernel)

    @property
    def flops(self) -> int:
        return 2 * self.terms * math.prod(self.output_shape)

    # The next three are array shapes, as torch and ONNX lay them out.

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.batch, self.in_channels, *self.size[::-1]

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        return self.out_channels, self.in_channels // self.groups, *self.kernel[::-1]

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.batch, self.out_channels, *self.output_size[::-1]


@dataclass(frozen=True)
class TensorType:
    dtype: str
    shape: tuple[int | str | None, ...]  # a dynamic axis is its name, or None


@dataclass(frozen=True)
class TorchModel:
    module: Any
    inputs: Tensors
    # It arranges named inputs as the module's positional and keyword arguments.
    arguments: Callable[[Tensors], tuple[tuple[Any, ...], dict[str, Any]]] = lambda inputs: (
        (),
        dict(inputs),
    )
    # An engine must not cast these inputs. Timesteps, for one, would be rounded by bfloat16.
    exact_inputs: frozenset[str] = frozenset()
    overflows_float16: bool = False  # then float32 is used in its place


@dataclass(frozen=True)
class PythonComponent:
    """The form "python" is built by running code, which gives a torch model or a callable."""

    build: Callable[[], TorchModel | Call]
    # It gives JSON that changes whenever the model does. Without it, an export is keyed by tracing.
    identity: Callable[[], object] | None = None
    # It gives the inputs as arrays, where `identity` covers only their shapes.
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
    """The form "onnx" is a model's file, with a function that draws inputs for its signature."""

    path: Path
    draw_inputs: Callable[[Mapping[str, TensorType]], Tensors]
    name: str = "model"

    def signature(self) -> dict[str, TensorType]:
        """Read the inputs' types, for a library that cannot tell them. This needs onnx."""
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
    """The form "plan" is a saved TensorRT engine."""

    path: Path
    draw_inputs: Callable[[Mapping[str, TensorType]], Tensors]
    shapes: Mapping[str, tuple[int, ...]]  # those that the matrix gives


@dataclass(frozen=True)
class PipelineComponent:
    """The form "pipeline" is a whole diffusers folder, for an engine with its own pipeline."""

    folder: Path
    identity: Callable[[], object]
    dtype: str
    is_onnx: bool
    # It fills an empty folder with just what is to run, under plain names. `folder` may also hold
    # other variants and formats, and lack the parts that the job does not need.
    lay_out: Callable[[Path], None]


@dataclass(frozen=True)
class ConvComponent:
    """The form "conv" is one convolution, whose arrays are laid out as in torch."""

    geometry: Geometry
    kernel_dtype: str
    layout: str
    draw_kernel: Callable[[], Any]
    draw_input: Callable[[], Any]


@dataclass(frozen=True)
class GenerationComponent:
    """The form "generation" is a language model. In "completion" the engine has the weights."""

    folder: Path  # as save_pretrained writes it. For "completion" it may lack the weights.
    name_or_path: str  # as the matrix has it
    identity: Callable[[], object]  # JSON that changes whenever the files do
    is_encoder_decoder: bool
    longest: int  # tokens, of a prompt with its answer
    sample: Tensors  # for `bind`, as a timed call has them
    generation_config: Mapping[str, Any]  # laid over the model's config
    text_of: Callable[[list[int]], str]  # for an engine that tokenizes a prompt itself
    tokens_in: Callable[[str], int]
    name: str = "model"


# If an engine refuses this, it puts every prompt into a chat template, and so must the others.
COMPLETIONS = "completions"
LIKELIEST = 20  # A checked call tells this many tokens at each step, which is vLLM's most.


def token_key(token: int) -> str:
    """Name a token among the `likeliest`, in the way that vLLM does."""
    return f"token_id:{token}"


@dataclass(frozen=True)
class ServiceComponent:
    """The form "service" is whatever the engine's server answers. Its inputs are a request."""

    ready: str | None  # a path that answers a GET with success once the service is ready


@dataclass(frozen=True)
class Reply:
    """What a call to a service returns. A stream of events has their data, one to a line."""

    media_type: str
    content: bytes


Component = (
    PythonComponent
    | OnnxComponent
    | PlanComponent
    | PipelineComponent
    | ConvComponent
    | GenerationComponent
    | ServiceComponent
)


def require_python(component: Component, engine: str) -> PythonComponent:
    if not isinstance(component, PythonComponent):
        raise CaseError(f"these weights are saved as ONNX, which the {engine} engine cannot run")
    return component


def require_names(key: str, named: Iterable[str], components: Collection[str]) -> None:
    """Refuse an option that singles out an unknown component, as it would do nothing.

    Where one part of a pipeline is timed alone, the option may name the other parts.
    """
    is_alone = len(components) == 1 and "model" not in components
    for name in () if is_alone else named:
        if name not in components:
            raise CaseError(f"{key} names no component: {name!r}. {suggest(name, components)}")
