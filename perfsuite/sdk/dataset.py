"""Lets a workload's calls go through the user's own samples: JSON Lines, or a folder of arrays."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

from perfsuite.base import paths
from perfsuite.base.files import is_lfs_pointer
from perfsuite.base.tensors import Leaves
from perfsuite.errors import CaseError, suggest
from perfsuite.sdk.components import Call, Tensors, TensorType
from perfsuite.sdk.context import Context, Prepared
from perfsuite.sdk.options import JOB, Doc, PathText, WorkloadOptions
from perfsuite.sdk.workload import Workload

LONGEST_LINE = 16 * 2**20  # characters


class Sample(NamedTuple):
    name: str  # "line 7", or its file's
    value: Any


class Dataset:
    """It holds one sample at a time, so its size does not show in the worker's memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rest, self._place = self._readers(), 0

    def __iter__(self) -> Iterator[Sample]:
        return (Sample(name, read()) for name, read in self._readers())

    def __getitem__(self, index: int) -> Sample:
        """This is quick for the sample after the last one, which is how calls go through them."""
        if index < self._place:
            self._rest, self._place = self._readers(), 0
        for name, read in self._rest:
            self._place += 1
            if self._place > index:
                return Sample(name, read())
        raise CaseError(f"{self._path} has become shorter during the run")

    @cached_property
    def size(self) -> int:
        if not (count := sum(1 for _ in self._readers())):
            raise CaseError(f"the dataset {self._path.name} has no samples")
        return count

    def _readers(self) -> Iterator[tuple[str, Callable[[], Any]]]:
        """Name each sample, with a function that reads it, so that counting them is cheap."""
        if is_lfs_pointer(self._path):
            raise CaseError(f"{self._path} is a Git LFS pointer. Run `git lfs pull`.")
        if self._path.is_dir():
            # macOS leaves a hidden twin of each file on other systems' disks.
            for path in sorted(self._path.glob("[!.]*.[nN][pP][yYzZ]"), key=_by_number):
                read = read_array if path.suffix.lower() == ".npy" else read_arrays
                yield path.name, partial(read, path)
            return
        with self._path.open("rb") as raw:
            stream, number = io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4))), 0
            lines = iter(partial(stream.readline, LONGEST_LINE + 1), "")
            try:
                for number, line in enumerate(lines, 1):
                    if len(line.rstrip("\n")) > LONGEST_LINE:
                        raise self._bad(number, f"is over the limit of {LONGEST_LINE:,} characters")
                    # Files that were joined have a byte order mark each. DOS ends one with ^Z.
                    if text := line.strip().strip("\ufeff\x1a"):
                        yield f"line {number}", partial(self._parse, number, text)
            except UnicodeDecodeError as error:  # The stream decodes some lines ahead.
                number += len(error.object[: error.start + 1].splitlines())
                raise self._bad(number, "is not UTF-8, as JSON must be") from None

    def _parse(self, number: int, text: str) -> Any:
        try:
            return json.loads(text)
        except (RecursionError, ValueError) as error:
            raise self._bad(number, f"is not JSON: {getattr(error, 'msg', error)}") from error

    def _bad(self, number: int, problem: str) -> CaseError:
        return CaseError(f"{self._path.name}, line {number} {problem}")


@dataclass(frozen=True, kw_only=True)
class DatasetOptions(WorkloadOptions):
    dataset: Annotated[
        PathText | None, JOB, Doc("A JSON Lines file, or a folder of .npy or .npz files.")
    ] = None

    def job_files(self) -> list[str]:
        return [*super().job_files(), *filter(None, [self.dataset])]


DatasetOptionsT = TypeVar("DatasetOptionsT", bound=DatasetOptions)


class DatasetWorkload(Workload[DatasetOptionsT]):
    """Where its options name a `dataset`, each call takes the next sample.

    Reading and binding a sample is not timed. Without a dataset it is a plain Workload.
    """

    options_type: ClassVar[type[WorkloadOptions]] = DatasetOptions

    def __init__(self, options: DatasetOptionsT, context: Context) -> None:
        super().__init__(options, context)
        self._latest_name = ""
        self._known_drawn: set[str] = set()

    def inputs_of_sample(self, value: Any) -> Tensors:
        """Turn a sample into inputs for `bind`, or raise ValueError if it does not fit the model.

        By default, the arrays that it names replace the seeded inputs of those names.
        """
        seeded = self._only.inputs
        return {**seeded, **self.arrays_of(value, {k: _type_of(v) for k, v in seeded.items()})}

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset(paths.require(self.context.root, self.options.dataset or ""))

    @property
    def varies(self) -> bool:  # type: ignore[override]
        return bool(self.options.dataset)

    def prepare(self) -> Prepared:
        """Read all of the dataset once, so that a bad line is found before anything is timed."""
        if not self.options.dataset:
            return {}
        for _ in self.dataset:
            pass
        return {"samples": self.dataset.size}

    def distinct_inputs(self) -> int:
        return self.dataset.size if self.options.dataset else 0

    def calls_per_cycle(self) -> int:
        return self.distinct_inputs() or 1

    def drive(self) -> Call:
        return self.call_at(0) if self.varies else super().drive()

    def nth_call(self, number: int) -> Call:
        return self.call_at((number - 1) % self.distinct_inputs()) if self.varies else self.call

    def call_at(self, index: int) -> Call:
        return self._only.bind(self.inputs_at(index))

    def inputs_at(self, index: int) -> Tensors:
        self._latest_name, value = self.dataset[index]
        try:
            return self.inputs_of_sample(value)
        except ValueError as error:
            raise CaseError(f"{self.options.dataset}, {self._latest_name}: {error}") from error

    def latest_input(self) -> str:
        return self._latest_name

    def leaves_at(self, index: int) -> Leaves:
        result = self.checked_call(index)()
        self.synchronize()
        return self.leaves_of(result)

    def details(self) -> dict[str, Any]:
        return {"inputs_are": "samples"} if self.varies else {}

    def samples(self) -> Iterator[Any]:
        return (sample.value for sample in self.dataset)

    def arrays_of(self, value: Any, inputs: Mapping[str, TensorType]) -> dict[str, Any]:
        """Give the inputs that a sample has. It may have other keys, such as a score's label."""
        if not isinstance(value, dict):
            if len(inputs) != 1:
                raise ValueError(f"it needs a value for each input, by name: {', '.join(inputs)}")
            value = dict.fromkeys(inputs, value)
        if value.keys().isdisjoint(inputs):
            first = next(iter(value), "")
            raise ValueError(f"none of its keys is an input of the model. {suggest(first, inputs)}")
        for name in inputs.keys() - value.keys() - self._known_drawn:
            self._known_drawn.add(name)
            self.context.emit("note", f"a sample has no {name!r}, so that input is drawn")
        return {name: _array(name, value[name], t) for name, t in inputs.items() if name in value}


def read_array(path: Path) -> Any:
    import numpy as np

    try:
        with path.open("rb") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)
    except (OSError, ValueError) as error:
        raise CaseError(f"{path} is not a readable .npy file: {error}") from error


def read_arrays(path: Path) -> dict[str, Any]:
    import numpy as np

    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except Exception as error:  # numpy's, zipfile's or zlib's
        raise CaseError(f"{path} is not a readable .npz file: {error}") from error


def _by_number(path: Path) -> list[Any]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", path.name))]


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
