"""Seeded inputs, from a model's signature and the matrix's `inputs` table."""

import math
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from perfsuite.base import paths
from perfsuite.errors import CaseError, suggest
from perfsuite.sdk import JOB, Context, Count, Doc, PathText, TensorType, one_of
from perfsuite.sdk.options import ONE_OR_MORE, Parse, Table, at_least
from perfsuite.sdk.samples.folders import read_array
from perfsuite.workloads.axes import names_in, size_of

Items = Annotated[Count | None, JOB, Doc("Items per call. The default is the batch size.")]

_DTYPES = ("float32", "float16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")
_WORDS = "the a of and to in is it small red fast model runs well on every new day"
_WORDS_IN_A_TEXT = 8
_MOST_NAMED = 6


def _axis(value: object) -> object:
    is_name = isinstance(value, str) and not value.strip().lstrip("-").isdigit()
    return value if is_name else at_least(0).convert(value)


def _value(value: object) -> object:
    for item in value if isinstance(value, list) else [value]:
        if not (isinstance(item, int | str) or (isinstance(item, float) and math.isfinite(item))):
            raise ValueError(f"needs a finite number, a text or a list of them, not {item!r}.")
    return value


@dataclass(frozen=True, kw_only=True)
class InputSpec(Table):
    shape: Annotated[
        Annotated[list[Annotated[int | str, Parse(_axis)]], ONE_OR_MORE] | None,
        Doc("Sizes, or names of params."),
    ] = None
    dtype: Annotated[str, one_of(*_DTYPES, fp32="float32", fp16="float16")] | None = None
    dist: Annotated[
        str, one_of("uniform", "normal", "zeros", "ones", "range", gaussian="normal")
    ] = "uniform"
    low: Annotated[float, Doc("The lowest uniform value.")] = 0
    high: Annotated[float | None, Doc("Uniform values stay below it: 1, or 2 for integers.")] = None
    file: Annotated[PathText | None, Doc("A .npy file to use instead of drawn values.")] = None
    value: Annotated[
        Any, Parse(_value), Doc("A number, a text or a param's name; or a list, for the last axis.")
    ] = None

    def __post_init__(self) -> None:
        if self.low >= (1 if self.high is None else self.high):
            raise ValueError(f"low is {self.low:g}, so set high above that.")
        if self.value is not None and (self.file or self.dist not in ("uniform", "range")):
            raise ValueError("value takes the place of file and dist. Leave one of them out.")

    def texts(self) -> list[str]:
        """Those of `value`, which for an input of numbers name params."""
        items = self.value if isinstance(self.value, list) else [self.value]
        return [each for each in items if isinstance(each, str)]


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
            if spec.value is None and spec.dist != "range":
                arrays[name] = draw(name, shape, declared.dtype, spec, seed=seed)
            else:
                arrays[name] = _fill(name, shape, declared.dtype, spec, sizes)
    return arrays


def advice_on_drawn(arrays: Mapping[str, Any], specs: Mapping[str, InputSpec]) -> str | None:
    """For a call that has failed. Integers come first, as it is they that can be out of range."""
    drawn = [name for name in arrays if not specs.get(name, InputSpec()).file]
    drawn.sort(key=lambda name: "int" not in str(arrays[name].dtype))
    if not drawn:
        return None
    listed = ", ".join(f"{name} {list(arrays[name].shape)}" for name in drawn[:_MOST_NAMED])
    listed += ", ..." * (len(drawn) > _MOST_NAMED)
    key = drawn[0] if re.fullmatch(r"[\w-]+", drawn[0]) else f'"{drawn[0]}"'
    return (
        f"Its inputs were drawn, and may not be valid: {listed}. "
        f"Set the workload's inputs.{key}.high, .value or .shape. For real ones, save each with "
        f'numpy.save, and set inputs.{key}.file = "FILE.npy".'
    )


def _fill(
    name: str, shape: tuple[int, ...], dtype: str, spec: InputSpec, sizes: Mapping[str, Any]
) -> Any:
    import numpy as np

    def resolved(item: Any) -> Any:
        if dtype == "str" or not isinstance(item, str):
            return item
        if (size := size_of(item, sizes)) is None:
            raise CaseError(f"inputs.{name}.value: {item!r} is no param. {suggest(item, sizes)}")
        return size

    items = spec.value if isinstance(spec.value, list) else [spec.value]
    try:
        values = np.array([resolved(0 if each is None else each) for each in items])
        if spec.dist == "range":
            values = values + np.arange(shape[-1] if shape else 1)
        filled = np.broadcast_to(values, shape or (1,)).reshape(shape)
        return np.array(filled.tolist(), _held_as(name, dtype)).reshape(shape)
    except (OverflowError, TypeError, ValueError):
        raise CaseError(f"inputs.{name}.value does not fit a {dtype} of {list(shape)}") from None


def _held_as(name: str, dtype: str) -> str:
    """The engine rounds to the types that numpy lacks."""
    if dtype in (*_DTYPES, "uint16", "uint32", "uint64", "str"):
        return dtype
    if "float" in dtype or "int" in dtype:
        return "float32" if "float" in dtype else "int8"
    raise CaseError(f"input {name!r} is {dtype}, which cannot be drawn. Give it a `file`.")


def draw(name: str, shape: tuple[int, ...], dtype: str, spec: InputSpec, *, seed: int) -> Any:
    import numpy as np

    dtype = _held_as(name, dtype)
    if spec.dist in ("zeros", "ones"):
        return np.full(shape, spec.dist == "ones", dtype)
    # Unlike Generator, RandomState promises the same stream in every numpy release.
    random = np.random.RandomState([seed % 2**32, zlib.crc32(name.encode())])
    if dtype == "str":
        sentences = random.choice(_WORDS.split(), (math.prod(shape), _WORDS_IN_A_TEXT))
        return np.array(list(map(" ".join, sentences)), str).reshape(shape)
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
        elif axis is not None and (size := size_of(axis, sizes)) is not None:
            shape.append(size)
        elif index == 0 and len(axes) > 1 and spec.shape is None:
            context.emit("note", f"the dynamic first axis of input {name!r} was set to 1")
            shape.append(1)
        else:
            lacking = [f"params.{each}" for each in names_in(axis or "") if each not in sizes]
            by_param = f"{' and '.join(lacking)} or " if axis else ""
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
