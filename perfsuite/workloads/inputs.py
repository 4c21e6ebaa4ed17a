"""Seeded inputs, from a model's signature and the matrix's `inputs` table."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from perfsuite.base import paths
from perfsuite.errors import CaseError, suggest
from perfsuite.sdk import Context, Doc, PathText, TensorType, one_of
from perfsuite.sdk.options import ONE_OR_MORE, Parse, Table, at_least

_DTYPES = ("float32", "float16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")


def _axis(value: object) -> object:
    is_name = isinstance(value, str) and not value.strip().lstrip("-").isdigit()
    return value if is_name else at_least(0).convert(value)


@dataclass(frozen=True, kw_only=True)
class InputSpec(Table):
    shape: Annotated[
        Annotated[list[Annotated[int | str, Parse(_axis)]], ONE_OR_MORE] | None,
        Doc("Sizes, or names of params."),
    ] = None
    dtype: Annotated[str, one_of(*_DTYPES, fp32="float32", fp16="float16")] | None = None
    dist: Annotated[str, one_of("uniform", "normal", "zeros", "ones", gaussian="normal")] = (
        "uniform"
    )
    low: Annotated[float, Doc("The lowest uniform value.")] = 0
    high: Annotated[float | None, Doc("Uniform values stay below it: 1, or 2 for integers.")] = None
    file: Annotated[PathText | None, Doc("A .npy file to use instead of drawn values.")] = None

    def __post_init__(self) -> None:
        if self.low >= (1 if self.high is None else self.high):
            raise ValueError(f"low is {self.low:g}, so set high above that.")


def draw_inputs(
    signature: Mapping[str, TensorType],
    specs: Mapping[str, InputSpec],
    sizes: Mapping[str, Any],
    *,
    seed: int,
    context: Context,
) -> dict[str, Any]:
    """An array for each input. `sizes` gives named axes their length."""
    for name in specs:
        if name not in signature:
            raise CaseError(f"the model has no input {name!r}. {suggest(name, signature)}")
    arrays = {}
    for name, declared in signature.items():
        spec = specs.get(name, InputSpec())
        if spec.dtype not in (None, declared.dtype):
            raise CaseError(f"input {name!r} is {declared.dtype} in the model, not {spec.dtype}")
        if spec.file:
            arrays[name] = read_array(paths.require(context.root, spec.file))
        else:
            shape = _resolve_shape(name, declared, spec, sizes, context)
            arrays[name] = draw(name, shape, declared.dtype, spec, seed=seed)
    return arrays


def draw(name: str, shape: tuple[int, ...], dtype: str, spec: InputSpec, *, seed: int) -> Any:
    import numpy as np

    if dtype not in (*_DTYPES, "uint16", "uint32", "uint64"):
        raise CaseError(f"input {name!r} is {dtype}, which cannot be drawn. Give it a `file`.")
    if spec.dist in ("zeros", "ones"):
        return np.full(shape, spec.dist == "ones", dtype)
    # Unlike Generator, RandomState promises the same stream in every numpy release.
    random = np.random.RandomState([seed % 2**32, zlib.crc32(name.encode())])
    if spec.dist == "normal":
        return np.asarray(random.standard_normal(shape)).astype(dtype)
    if not dtype.startswith("float"):
        high = 2 if spec.high is None else int(spec.high)
        return np.asarray(random.randint(int(spec.low), high, shape, dtype="int64")).astype(dtype)
    ceiling = np.array(1 if spec.high is None else spec.high, dtype)
    values = np.asarray(random.uniform(spec.low, float(ceiling), shape)).astype(dtype)
    # Rounding to a narrow type could reach the excluded end.
    return np.minimum(values, np.nextafter(ceiling, np.array(-np.inf, dtype)), out=values)


def _resolve_shape(
    name: str, declared: TensorType, spec: InputSpec, sizes: Mapping[str, Any], context: Context
) -> tuple[int, ...]:
    axes = declared.shape if spec.shape is None else tuple(spec.shape)
    shape = []
    for index, axis in enumerate(axes):
        if isinstance(axis, int):
            shape.append(axis)
        elif axis is not None and axis in sizes:
            if type(sizes[axis]) is not int or sizes[axis] < 1:
                raise CaseError(f"params.{axis} sizes an axis, so {sizes[axis]!r} will not do")
            shape.append(sizes[axis])
        elif index == 0 and len(axes) > 1 and spec.shape is None:
            context.emit("note", f"the dynamic first axis of input {name!r} was set to 1")
            shape.append(1)
        else:
            by_param = f"params.{axis} or " if axis else ""
            raise CaseError(
                f"axis {index} of input {name!r} {list(axes)} has no size. "
                f"Set {by_param}inputs.{name}.shape."
            )
    # onnxruntime reports an unknown rank as no axes.
    if declared.shape and (
        len(shape) != len(declared.shape)
        or any(isinstance(a, int) and a != b for a, b in zip(declared.shape, shape, strict=True))
    ):
        raise CaseError(f"inputs.{name}.shape is {shape}; the model takes {list(declared.shape)}")
    return tuple(shape)


def read_array(path: Path) -> Any:
    import numpy as np

    try:
        with path.open("rb") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)
    except (OSError, ValueError) as error:
        raise CaseError(f"{path} is not a readable .npy file: {error}") from error
