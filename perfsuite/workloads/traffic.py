"""Workloads whose calls can go through the sizes of a `cycle`, in place of a `dataset`."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, TypeVar

from perfsuite.base.tensors import leading_size
from perfsuite.errors import suggest
from perfsuite.sdk import JOB, Count, DatasetOptions, DatasetWorkload, Doc, Tensors
from perfsuite.sdk.options import ONE_OR_MORE

Size = Mapping[str, int]

_MOST_SIZES = 64


@dataclass(frozen=True, kw_only=True)
class TrafficOptions(DatasetOptions):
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


class TrafficWorkload(DatasetWorkload[TrafficOptionsT]):
    is_concurrent = True

    @abstractmethod
    def inputs_of_size(self, index: int) -> Tensors: ...

    @property
    def varies(self) -> bool:  # type: ignore[override]
        return super().varies or bool(self.options.cycle)

    def distinct_inputs(self) -> int:
        return super().distinct_inputs() or len(self._sizes)

    def inputs_at(self, index: int) -> Tensors:
        if not self.options.cycle:
            return super().inputs_at(index)
        self._latest_name = ", ".join(f"{key}={n}" for key, n in self._sizes[index].items())
        return self.inputs_of_size(index)

    def details(self) -> dict[str, Any]:
        return {"inputs_are": "sizes"} if self.options.cycle else super().details()

    @cached_property
    def mean_batch_size(self) -> float:
        """Average over all samples or sizes. One that does not fit raises before any is timed."""
        if not (self.varies and self.inputs()):
            return leading_size(self.inputs())
        count = self.distinct_inputs()
        return sum(leading_size(self.inputs_at(n)) for n in range(count)) / count

    @cached_property
    def _sizes(self) -> list[Size]:
        return self.options.sizes
