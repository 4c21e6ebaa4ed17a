"""Workloads whose calls go through the samples of a `dataset`, or the sizes of a `cycle`."""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, TypeVar

from perfsuite.base import paths
from perfsuite.base.tensors import Leaves, leading_size, portable_leaves
from perfsuite.errors import CaseError, suggest
from perfsuite.sdk import JOB, Call, Count, Doc, PathText, Prepared, Tensors, TensorType, Workload
from perfsuite.sdk.options import ONE_OR_MORE, WorkloadOptions
from perfsuite.workloads.dataset import Dataset

Size = Mapping[str, int]

_MOST_SIZES = 64


@dataclass(frozen=True, kw_only=True)
class TrafficOptions(WorkloadOptions):
    dataset: Annotated[
        PathText | None, JOB, Doc("A JSON Lines file, or a folder of .npy or .npz files.")
    ] = None
    cycle: Annotated[
        dict[str, Annotated[list[Count], ONE_OR_MORE]],
        JOB,
        Doc("Sizes that one case's calls go through. Lists multiply."),
    ] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.dataset and self.cycle:
            raise ValueError("a dataset has sizes of its own, so leave out `cycle`.")
        if not 0 < (count := math.prod(map(len, self.cycle.values()))) <= _MOST_SIZES:
            raise ValueError(f"`cycle` has {count:,} sizes. It may have 1 to {_MOST_SIZES}.")
        for name in self.cycle.keys() & getattr(self, "params", {}).keys():
            raise ValueError(f"{name!r} is both in `cycle` and a param. Leave one of them out.")

    def job_files(self) -> list[str]:
        return [*super().job_files(), *filter(None, [self.dataset])]

    def require_cycle_of(self, *keys: str) -> None:
        for name in self.cycle.keys() - set(keys):
            raise ValueError(f"`cycle` cannot go through {name!r}. {suggest(name, keys)}")

    @property
    def sizes(self) -> list[Size]:
        values = itertools.product(*self.cycle.values()) if self.cycle else ()
        return [dict(zip(self.cycle, each, strict=True)) for each in values]

    @property
    def largest(self) -> Size:
        return {name: max(values) for name, values in self.cycle.items()}


TrafficOptionsT = TypeVar("TrafficOptionsT", bound=TrafficOptions)


class TrafficWorkload(Workload[TrafficOptionsT]):
    """A subclass passes what `prepare` gave to `remember`."""

    is_concurrent = True

    _samples = 0
    _latest_name = ""

    @abstractmethod
    def inputs_of_sample(self, value: Any) -> Tensors:
        """For `bind`. Raises ValueError if it does not fit the model."""

    @abstractmethod
    def inputs_of_size(self, index: int) -> Tensors: ...

    @property
    def varies(self) -> bool:  # type: ignore[override]
        return bool(self.options.dataset or self.options.cycle)

    def prepare(self) -> Prepared:
        """Reads all of the dataset once, so that a bad line is found before anything is timed."""
        if not self.options.dataset:
            return {}
        if not (count := sum(1 for _ in self.dataset)):
            raise CaseError(f"the dataset {self.options.dataset} has no samples")
        return {"samples": count}

    def remember(self, prepared: Prepared) -> None:
        self._samples = prepared.get("samples", 0)

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset(paths.require(self.context.root, self.options.dataset or ""))

    def distinct_inputs(self) -> int:
        return self._samples or len(self.options.sizes)

    def calls_per_cycle(self) -> int:
        return self.distinct_inputs() or 1

    def drive(self) -> Call:
        return self.nth_call(1) if self.varies else super().drive()

    def nth_call(self, number: int) -> Call:
        if not self.varies:
            return self.call
        return self._only.bind(self.inputs_at((number - 1) % self.distinct_inputs()))

    def inputs_at(self, index: int) -> Tensors:
        if self.options.cycle:
            size = self._sizes[index]
            self._latest_name = ", ".join(f"{key}={value}" for key, value in size.items())
            return self.inputs_of_size(index)
        self._latest_name, value = self.dataset[index]
        try:
            return self.inputs_of_sample(value)
        except ValueError as error:
            raise CaseError(f"{self.options.dataset}, {self._latest_name}: {error}") from error

    def latest_input(self) -> str:
        return self._latest_name

    def leaves_at(self, index: int) -> Leaves:
        result = self._only.bind(self.inputs_at(index))()
        self.synchronize()
        return portable_leaves(self.named(result))

    def samples(self) -> Iterator[Any]:
        return (sample.value for sample in self.dataset)

    def mean_batch_size(self) -> float:
        """Over a cycle; of a dataset, its first sample's."""
        if not (self.varies and self.inputs()):
            return leading_size(self.inputs())
        batches = [leading_size(self.inputs_at(n)) for n in range(len(self._sizes) or 1)]
        return sum(batches) / len(batches)

    @cached_property
    def _sizes(self) -> list[Size]:
        return self.options.sizes

    def arrays_of(self, value: Any, inputs: Mapping[str, TensorType]) -> dict[str, Any]:
        """The inputs that a sample gives. It may have other keys, such as a label for a score."""
        if not isinstance(value, dict):
            if len(inputs) != 1:
                raise ValueError(f"it needs a value for each input, by name: {', '.join(inputs)}")
            value = dict.fromkeys(inputs, value)
        _require_any(value, inputs)
        for name in inputs.keys() - value.keys():
            self._note_once(f"a sample has no {name!r}, so that input is drawn")
        return {name: _array(name, value[name], t) for name, t in inputs.items() if name in value}

    def over_seeded(self, value: Any) -> Tensors:
        seeded = self._only.inputs
        return {**seeded, **self.arrays_of(value, {k: _type_of(v) for k, v in seeded.items()})}

    @cached_property
    def _noted(self) -> set[str]:
        return set()

    def _note_once(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.context.emit("note", text)


def _require_any(keys: Collection[str], inputs: Collection[str]) -> None:
    if set(keys).isdisjoint(inputs):
        first = next(iter(keys), "")
        raise ValueError(f"none of its keys is an input of the model. {suggest(first, inputs)}")


def _type_of(tensor: Any) -> TensorType:
    return TensorType(str(tensor.dtype).removeprefix("torch."), (None,) * len(tensor.shape))


def _array(name: str, value: Any, declared: TensorType) -> Any:
    import numpy as np

    array, rank = np.asarray(value), len(declared.shape)
    wants_text = declared.dtype == "str" or "U" in declared.dtype
    if array.dtype.kind not in ("U" if wants_text else "biuf"):
        raise ValueError(f"input {name!r} takes {declared.dtype}, not {value!r:.60}")
    if "int" in declared.dtype and array.dtype.kind == "f" and (array % 1).any():
        raise ValueError(f"input {name!r} takes whole numbers")
    if rank and array.ndim not in (rank, rank - 1):
        raise ValueError(f"input {name!r} has {rank} axes, not {array.ndim}")
    return array[None] if array.ndim < rank else array  # a batch of one
