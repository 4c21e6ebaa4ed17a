"""The shape of a convolution. Axes run width, height, depth, as in ggml."""

from __future__ import annotations

import math
from dataclasses import dataclass

AXES = ("width", "height", "depth")


@dataclass(frozen=True, kw_only=True)
class Geometry:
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
        """The products in each output element."""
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
