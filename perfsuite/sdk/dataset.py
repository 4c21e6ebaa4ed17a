"""Lets a workload's calls go through the user's own samples."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

from perfsuite.base import paths
from perfsuite.base.tensors import Leaves
from perfsuite.errors import CaseError, suggest
from perfsuite.sdk.components import Call, Tensors, TensorType
from perfsuite.sdk.context import Context, Prepared
from perfsuite.sdk.options import JOB, Doc, PathText, WorkloadOptions
from perfsuite.sdk.samples import fields, folders, json_files, lines, tables
from perfsuite.sdk.samples.lines import Readers
from perfsuite.sdk.samples.tensors import as_input
from perfsuite.sdk.workload import Workload

_READERS: dict[str, Callable[[Path], Readers]] = {
    ".json": json_files.json_file,
    ".csv": tables.csv_file,
    ".tsv": tables.tsv_file,
    ".txt": lines.plain_text,
    ".parquet": tables.parquet_file,
}
_FORMS = (
    "A dataset is a .jsonl, .json, .csv, .tsv or .txt file, which may be gzipped, a .parquet file, "
    "or a folder of .npy or .npz files, images or sounds."
)
_SAMPLES_TO_TELL = 100  # by which a column is taken for the text


class Sample(NamedTuple):
    name: str  # such as "line 7", or its file's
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
            raise CaseError(f"the dataset {self._path.name} has no samples. {_FORMS}")
        return count

    @cached_property
    def text_column(self) -> str | None:
        first = itertools.islice(self, _SAMPLES_TO_TELL)
        return fields.text_column([sample.value for sample in first])

    def left_out(self) -> str | None:
        """Name the files of its folder that are not samples, if there are any."""
        return folders.left_out(self._path) if self._path.is_dir() else None

    def _readers(self) -> Readers:
        folders.require_content(self._path)
        if self._path.is_dir():
            yield from folders.readers(self._path)
        elif (form := lines.form_of(self._path)) in (*_READERS, ".jsonl"):
            yield from _READERS.get(form, json_files.json_lines)(self._path)
        else:
            yield from self._of_an_unknown_form()

    def _of_an_unknown_form(self) -> Readers:
        """Read JSON Lines, which go by many suffixes. If they are not that, say what would do."""
        try:
            for _, read in itertools.islice(json_files.json_lines(self._path), 1):
                read()
        except CaseError as error:
            raise CaseError(f"{self._path.name} is not in a known form. {_FORMS}") from error
        return json_files.json_lines(self._path)


@dataclass(frozen=True, kw_only=True)
class DatasetOptions(WorkloadOptions):
    dataset: Annotated[
        PathText | None, JOB, Doc("A file of samples, or a folder of arrays, images or sounds.")
    ] = None
    field: Annotated[
        str | None, JOB, Doc('The column or key that is the sample. Dots go deeper: "turns.0".')
    ] = None

    def job_files(self) -> list[str]:
        return [*super().job_files(), *filter(None, [self.dataset])]


T = TypeVar("T")
DatasetOptionsT = TypeVar("DatasetOptionsT", bound=DatasetOptions)


class DatasetWorkload(Workload[DatasetOptionsT]):
    """Where its options name a `dataset`, each call takes the next sample.

    Reading and binding a sample is not timed. Without a dataset it is a plain Workload.
    """

    options_type: ClassVar[type[WorkloadOptions]] = DatasetOptions

    def __init__(self, options: DatasetOptionsT, context: Context) -> None:
        super().__init__(options, context)
        self._latest_name = ""
        self._noted: set[str] = set()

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
            if self.options.field:
                raise CaseError("`field` picks a part of each sample, so it needs a `dataset`")
            return {}
        for sample in self.dataset:
            self.of_sample(sample, self.check_sample)
        return {"samples": self.dataset.size}

    def check_sample(self, value: Any) -> None:
        """Raise ValueError for a sample that cannot be used, as far as is known before the load."""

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
        sample = self.dataset[index]
        self._latest_name = sample.name
        return self.of_sample(sample, self.inputs_of_sample)

    def of_sample(self, sample: Sample, use: Callable[[Any], T]) -> T:
        """Pass the sample's `field` to `use`, and name the sample if that raises ValueError."""
        field = self.options.field
        try:
            return use(fields.pick(sample.value, field) if field else sample.value)
        except ValueError as error:
            raise CaseError(f"{self.options.dataset}, {sample.name}: {error}") from error

    def text_of(self, value: Any, usual_key: str | None = None) -> str | None:
        """Give a sample's text: itself, its `usual_key`, or the one column that holds prose."""
        if isinstance(value, dict) and usual_key in value:
            value = value[usual_key]
        elif isinstance(value, dict) and not self.options.field:
            column = self.dataset.text_column
            if column in value and isinstance(value := value[column], str):
                self.note_once(f"each sample is its {column!r}. To choose another, set `field`.")
        return value if type(value) is str else None

    def latest_input(self) -> str:
        return self._latest_name

    def leaves_at(self, index: int) -> Leaves:
        result = self.checked_call(index)()
        self.synchronize()
        return self.leaves_of(result)

    def details(self) -> dict[str, Any]:
        if self.options.dataset and (names := self.dataset.left_out()):
            self.note_once(f"left out of the dataset, as unlike most of its files: {names}")
        return {"inputs_are": "samples"} if self.varies else {}

    def samples(self) -> Iterator[Any]:
        return (sample.value for sample in self.dataset)

    def arrays_of(self, value: Any, inputs: Mapping[str, TensorType]) -> dict[str, Any]:
        """Give the inputs that a sample has. It may have other keys, such as a score's label."""
        if isinstance(value, folders.MediaFile):
            raise ValueError(f"this model takes arrays, and has no processor for {value.kind}")
        if not isinstance(value, dict):
            if len(inputs) != 1:
                raise ValueError(f"it needs a value for each input, by name: {', '.join(inputs)}")
            value = dict.fromkeys(inputs, value)
        if value.keys().isdisjoint(inputs):
            first = next(iter(value), "")
            hint = f"{suggest(first, inputs)} To pick one of its keys, set `field`."
            raise ValueError(f"none of its keys is an input of the model. {hint}")
        for name in inputs.keys() - value.keys():
            self.note_once(f"a sample has no {name!r}, so that input is drawn")
        return {name: as_input(name, value[name], t) for name, t in inputs.items() if name in value}

    def note_once(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.context.emit("note", text)


def _type_of(tensor: Any) -> TensorType:
    return TensorType(str(tensor.dtype).removeprefix("torch."), (None,) * len(tensor.shape))
