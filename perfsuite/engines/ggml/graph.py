"""One convolution as a ggml graph."""

import ctypes
import math
from contextlib import ExitStack
from functools import partial
from typing import Any

from perfsuite.engines.ggml.library import TYPES, InitParams, Library, TensorHead
from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.sdk import Call, LoadedComponent, Tensors
from perfsuite.sdk.components import ConvComponent

_CONTEXT_BYTES = 2**20  # for the descriptions of tensors and of the graph, not for their data
_ROW_PADDING = 3
_FLOAT_BYTES = 4
# The CPU's direct path gathers whole patches in a buffer of this size, and divides by their count.
_DIRECT_BUFFER = 16 * 2**20


def refusal(conv: ConvComponent, path: str, *, on_cpu: bool) -> str | None:
    """Why ggml would abort on this job, or silently miscompute it."""
    shape = conv.geometry
    if shape.depthwise and path == "im2col" and conv.kernel_dtype != "float16":
        return "conv_2d_dw aborts on an f32 kernel. Use f16, or the direct path."
    element = 2 if conv.kernel_dtype == "float16" else _FLOAT_BYTES
    patch = shape.terms * element + shape.out_channels * _FLOAT_BYTES
    if path == "direct" and on_cpu and not shape.depthwise and patch > _DIRECT_BUFFER:
        return f"one patch takes {patch / 2**20:.1f} MiB, and over 16 the direct path divides by 0."
    return None


class ConvGraph(LoadedComponent):
    def __init__(
        self, ggml: Library, backend: int, conv: ConvComponent, path: str, cleanup: ExitStack
    ) -> None:
        self._ggml = ggml
        self._backend = backend
        self._conv = conv
        self._cleanup = cleanup
        self.made_contiguous = False
        self.buffers: dict[str, int] = {}
        # Inputs have a buffer of their own, so that the allocator's holds only what is computed.
        data, operations = self._new_context(), self._new_context()
        self._kernel, self._input = self._new_inputs(data)
        self._keep(ggml.backend_alloc_ctx_tensors(data, backend), ggml.backend_buffer_free)
        self._output = self._convolve(operations, path)
        self.graph = ggml.new_graph(operations)
        ggml.build_forward_expand(self.graph, self._output)
        self._allocator = self._keep(
            ggml.gallocr_new(ggml.backend_get_default_buffer_type(backend)), ggml.gallocr_free
        )
        # Releases after 0.15.3 round im2col's patches to f16, whatever the kernel's type.
        rounds = any(_head(node).type == TYPES["float16"] for node in self._nodes())
        self.precision = "float16" if rounds else conv.kernel_dtype

    def require_support(self, backend_name: str) -> None:
        for node in self._nodes():
            if not self._ggml.backend_supports_op(self._backend, node):
                operation = self._ggml.op_desc(node).decode()
                raise EngineUnavailableError(
                    f"this build's {backend_name} backend cannot run {operation} for this job"
                )

    def plan(self) -> int:
        """The size of the allocator's buffer, without taking it where the build can."""
        if self._ggml.has("gallocr_reserve_n_size"):
            size = ctypes.c_size_t()
            self._ggml.gallocr_reserve_n_size(self._allocator, self.graph, None, None, size)
            return size.value
        return self._allocated(self._ggml.gallocr_reserve)

    def allocate(self) -> int:
        size = self._allocated(self._ggml.gallocr_alloc_graph)
        self._write(self._kernel, self._conv.draw_kernel().astype(self._conv.kernel_dtype))
        self.inputs = {"x": self._conv.draw_input()}
        return size

    def bind(self, inputs: Tensors) -> Call:
        if not inputs:
            return _nothing_to_run
        import numpy as np

        x = np.asarray(inputs["x"], "float32")
        if x.shape != self._conv.geometry.input_shape:
            raise CaseError(f"x has shape {x.shape}, not {self._conv.geometry.input_shape}")
        if self._conv.layout == "strided":  # NaN shows any read past the end of a row
            x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, _ROW_PADDING)], constant_values=np.nan)
        self._write(self._input, x)
        compute = partial(self._ggml.backend_graph_compute, self._backend, self.graph)

        def call() -> None:
            if status := compute():
                raise CaseError(f"ggml_backend_graph_compute returned status {status}")

        return call

    def named(self, result: Any) -> Any:
        import numpy as np

        output = np.empty(self._conv.geometry.output_shape, "float32")
        self._ggml.backend_tensor_get(self._output, output.ctypes.data, 0, output.nbytes)
        return output

    def _new_inputs(self, context: int) -> tuple[int, int]:
        conv, shape = self._conv, self._conv.geometry
        kernel = self._extents(shape.kernel_shape)
        width, *rest = self._extents(shape.input_shape)
        padding = _ROW_PADDING if conv.layout == "strided" else 0
        return (
            self._ggml.new_tensor_4d(context, TYPES[conv.kernel_dtype], *kernel),
            self._ggml.new_tensor_4d(context, TYPES["float32"], width + padding, *rest),
        )

    def _convolve(self, context: int, path: str) -> int:
        ggml, shape = self._ggml, self._conv.geometry
        x = self._input
        if self._conv.layout == "strided":
            width, height, depth, count = self._extents(shape.input_shape)
            row = (width + _ROW_PADDING) * _FLOAT_BYTES
            strides = (row, row * height, row * height * depth)
            x = ggml.view_4d(context, x, width, height, depth, count, *strides, 0)
            # These paths take rows to be adjacent, so their callers must copy first.
            self.made_contiguous = shape.depthwise or (path == "im2col" and len(shape.size) == 2)
            x = ggml.cont(context, x) if self.made_contiguous else x
        steps = (*shape.stride, *shape.padding, *shape.dilation)
        name = "conv_2d_dw" if shape.depthwise else f"conv_{len(shape.size)}d"
        if path == "direct":
            name += "_direct"
        if name == "conv_3d":
            steps = (shape.in_channels, *steps)
        elif name == "conv_3d_direct":
            steps = (*steps, shape.in_channels, shape.batch, shape.out_channels)
        if not ggml.has(name):
            raise EngineUnavailableError(f"{ggml.path} has no ggml_{name}")
        output: int = getattr(ggml, name)(context, self._kernel, x, *steps)
        if (made := tuple(_head(output).ne)) != self._extents(shape.output_shape):
            raise CaseError(f"ggml_{name} gives {made}, not {self._extents(shape.output_shape)}")
        return output

    @staticmethod
    def _extents(shape: tuple[int, ...]) -> tuple[int, ...]:
        """ggml has four axes, innermost first, so in 3D the two outermost are folded into one."""
        return (*shape[:-4:-1], math.prod(shape[:-3]))

    def _nodes(self) -> list[int]:
        count = self._ggml.graph_n_nodes(self.graph)
        return [self._ggml.graph_node(self.graph, index) for index in range(count)]

    def _allocated(self, allocate: Any) -> int:
        if not allocate(self._allocator, self.graph):
            raise CaseError("ggml ran out of memory for the graph. Try plan_only = true.")
        return int(self._ggml.gallocr_get_buffer_size(self._allocator, 0))

    def _write(self, tensor: int, array: Any) -> None:
        array = array if array.flags.c_contiguous else array.copy()
        self._ggml.backend_tensor_set(tensor, array.ctypes.data, 0, array.nbytes)

    def _new_context(self) -> int:
        return self._keep(self._ggml.init(InitParams(_CONTEXT_BYTES, None, True)), self._ggml.free)

    def _keep(self, pointer: int | None, free: Any) -> int:
        if pointer is None:
            raise CaseError("ggml ran out of memory for the inputs")
        self._cleanup.callback(free, pointer)
        return pointer


def _head(tensor: int) -> TensorHead:
    return TensorHead.from_address(tensor)


def _nothing_to_run() -> None:
    raise CaseError("a plan_only engine makes no call")
