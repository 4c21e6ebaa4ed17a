"""One convolution: 3D, 2D or depthwise."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from perfsuite.base.files import digest_files
from perfsuite.base.libraries import import_library
from perfsuite.base.tensors import Leaves, portable
from perfsuite.errors import CaseError
from perfsuite.sdk.components import (
    Component,
    ConvComponent,
    Geometry,
    OnnxComponent,
    PythonComponent,
    TorchModel,
)
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.options import (
    JOB,
    ONE_OR_MORE,
    Count,
    Doc,
    FloatType,
    WorkloadOptions,
    at_least,
    one_of,
)
from perfsuite.sdk.workload import Workload
from perfsuite.workloads import inputs
from perfsuite.workloads.inputs import InputSpec, draw

Counts = Annotated[list[Count], ONE_OR_MORE]

_SHAPES = {
    "conv3d": "IC, OC, IW, IH, ID, KW, KH, KD",
    "conv2d": "IC, OC, IW, IH, KW, KH",
    "depthwise": "C, IW, IH, KW, KH",
}
_LARGEST_NUMBER = 2**31 - 1  # ggml takes a C int
_MOST_ELEMENTS = 2**58  # so that byte counts fit 64 bits
_OP = one_of(*_SHAPES, **{"3d": "conv3d", "2d": "conv2d", "dw": "depthwise"})


@dataclass(frozen=True, kw_only=True)
class ConvOptions(WorkloadOptions):
    op: Annotated[str, JOB, _OP] = "conv2d"
    shape: Annotated[list[Count], JOB, Doc("Channels, input size and kernel size in one.")] = field(
        default_factory=list
    )
    in_channels: Annotated[Count, JOB] = 1
    out_channels: Annotated[Count | None, JOB, Doc("The default is in_channels.")] = None
    size: Annotated[Counts, JOB, Doc("Width, height and depth.")] = field(
        default_factory=lambda: [64]
    )
    kernel: Annotated[Counts, JOB] = field(default_factory=lambda: [3])
    stride: Annotated[Counts, JOB] = field(default_factory=lambda: [1])
    padding: Annotated[list[Annotated[int, at_least(0)]], JOB, ONE_OR_MORE] = field(
        default_factory=lambda: [0]
    )
    dilation: Annotated[Counts, JOB] = field(default_factory=lambda: [1])
    batch: Annotated[Count, JOB] = 1
    kernel_dtype: Annotated[FloatType, JOB, Doc("f16 or f32. Inputs are f32.")] = "float16"
    layout: Annotated[
        str, JOB, one_of("contiguous", "strided"), Doc("strided: a view into wider rows.")
    ] = "contiguous"
    values: Annotated[str, JOB, one_of("normal", "integers"), Doc("integers: exact.")] = "normal"

    def __post_init__(self) -> None:
        if self.kernel_dtype not in ("float16", "float32"):
            raise ValueError(f"kernel_dtype is f16 or f32. ggml aborts on {self.kernel_dtype}.")
        geometry = self.geometry()
        if geometry.depthwise and geometry.in_channels != geometry.out_channels:
            raise ValueError("a depthwise convolution has as many out_channels as in_channels.")
        numbers = (*geometry.padded_size, *geometry.stride, *geometry.dilation)
        volumes = (geometry.flops, math.prod(geometry.input_shape))
        channels = geometry.in_channels * max(geometry.out_channels, geometry.batch)
        if max(*numbers, channels) > _LARGEST_NUMBER or max(volumes) > _MOST_ELEMENTS:
            raise ValueError("the convolution is too large: its sizes must fit 32 bits.")

    def geometry(self) -> Geometry:
        axes = 3 if self.op == "conv3d" else 2
        channels = [self.in_channels, self.out_channels or self.in_channels]
        per_axis = {
            k: getattr(self, k) for k in ("size", "kernel", "stride", "padding", "dilation")
        }
        if self.shape:
            if len(self.shape) != len(_SHAPES[self.op].split()):
                raise ValueError(f"the shape of a {self.op} is [{_SHAPES[self.op]}].")
            if (channels, self.size, self.kernel) != ([1, 1], [64], [3]):
                raise ValueError("shape already gives the channels, size and kernel.")
            channels = self.shape[: -2 * axes]
            per_axis |= {"size": self.shape[-2 * axes : -axes], "kernel": self.shape[-axes:]}
        for key, values in per_axis.items():
            if len(values) not in (1, axes):
                raise ValueError(f"{key} needs one number or {axes}, for a {self.op}.")
        return Geometry(
            depthwise=self.op == "depthwise",
            batch=self.batch,
            in_channels=channels[0],
            out_channels=channels[-1],
            **{key: tuple(values * axes)[:axes] for key, values in per_axis.items()},
        )


class ConvWorkload(Workload[ConvOptions]):
    options_type = ConvOptions
    is_concurrent = True
    provides = ("conv", "onnx", "python")

    def prepare(self) -> Prepared:
        if self.form != "onnx":
            return {}
        code = digest_files([Path(__file__), Path(inputs.__file__)])
        key = [dataclasses.asdict(self.options), code]
        return {"folder": str(self.context.cache.fetch("convolutions", key, self._write_onnx))}

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        options = self.options
        component: Component = PythonComponent(self._torch_model)
        if self.form == "conv":
            component = ConvComponent(
                options.geometry(), options.kernel_dtype, options.layout, self._kernel, self._input
            )
        elif self.form == "onnx":
            path = Path(prepared["folder"], "conv.onnx")
            component = OnnxComponent(path, lambda _: {"x": self._input()})
        return {"conv": component}

    def items_per_call(self) -> int:
        return self.options.batch

    def flops_per_call(self) -> int:
        return self.options.geometry().flops

    def oracle(self) -> Leaves:
        geometry = self.options.geometry()
        x, kernel = self._input().astype("float64"), self._kernel().astype("float64")
        return {
            "output": portable(convolve(x, kernel, geometry)),
            "magnitude": portable(convolve(abs(x), abs(kernel), geometry)),
            "terms": portable(geometry.terms),
            "exact": portable(self.options.values == "integers"),
        }

    def _draw(self, name: str, shape: tuple[int, ...]) -> Any:
        if self.options.values == "integers":
            values = draw(name, shape, "int8", InputSpec(low=-2, high=3), seed=self.options.seed)
            return values.astype("float32")
        return draw(name, shape, "float32", InputSpec(dist="normal"), seed=self.options.seed)

    def _input(self) -> Any:
        return self._draw("x", self.options.geometry().input_shape)

    def _kernel(self) -> Any:
        """In float32, rounded to `kernel_dtype`, so that every engine has the same values."""
        kernel = self._draw("kernel", self.options.geometry().kernel_shape)
        return kernel.astype(self.options.kernel_dtype).astype("float32")

    def _torch_model(self) -> TorchModel:
        torch = import_library("torch", extra="torch", error=CaseError)
        shape = self.options.geometry()
        module = (torch.nn.Conv3d if len(shape.size) == 3 else torch.nn.Conv2d)(
            shape.in_channels,
            shape.out_channels,
            *(axes[::-1] for axes in (shape.kernel, shape.stride, shape.padding, shape.dilation)),
            groups=shape.groups,
            bias=False,
        )
        module.weight.data = torch.from_numpy(self._kernel())
        x = torch.from_numpy(self._input())
        if self.options.layout == "strided":
            x = torch.nn.functional.pad(x, (0, 1))[..., :-1]
        return TorchModel(module.eval(), {"x": x}, lambda given: ((given["x"],), {}))

    def _write_onnx(self, folder: Path) -> None:
        onnx = import_library("onnx", extra="torch", error=CaseError)
        helper, shape = onnx.helper, self.options.geometry()
        node = helper.make_node(
            "Conv",
            ["x", "kernel"],
            ["output"],
            strides=shape.stride[::-1],
            pads=shape.padding[::-1] * 2,
            dilations=shape.dilation[::-1],
            group=shape.groups,
        )
        ends = (("x", shape.input_shape), ("output", shape.output_shape))
        x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in ends)
        kernel = onnx.numpy_helper.from_array(self._kernel(), "kernel")
        graph = helper.make_graph([node], "conv", [x], [y], [kernel])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, folder / "conv.onnx")


def convolve(x: Any, kernel: Any, geometry: Geometry) -> Any:
    """By the definition, one kernel position at a time."""
    import numpy as np

    padded: Any = np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in geometry.padding[::-1])])
    total = np.zeros(geometry.output_shape)
    steps = list(zip(geometry.dilation, geometry.stride, geometry.output_size, strict=True))[::-1]
    for position in itertools.product(*map(range, kernel.shape[2:])):
        window = [
            slice(at * dilation, at * dilation + stride * (count - 1) + 1, stride)
            for at, (dilation, stride, count) in zip(position, steps, strict=True)
        ]
        taps, seen = kernel[(..., *position)], padded[(..., *window)]
        if geometry.depthwise:
            total += seen * taps[:, :, np.newaxis]
        else:
            total += np.tensordot(taps, seen, (1, 1)).swapaxes(0, 1)
    return total
