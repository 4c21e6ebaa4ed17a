"""Defines the results format of docs/results.md, which every later release must read."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from perfsuite.masking import mask

if TYPE_CHECKING:
    from pathlib import Path

    from perfsuite.sdk.metric import Metric

FORMAT = 1
MOST_SHARDS = 10_000

Gate = Literal["default", "request", "never"]
Status = Literal["ok", "failed", "skipped", "error"]
WORST_FIRST = ("failed", "error", "skipped", "ok")
# Figures, our own files, and the names by which records are matched, which masking would break.
_NO_FREE_TEXT = frozenset(
    {
        *("samples", "summary", "unit", "better", "gate", "metrics", "status", "verdict"),
        *("id", "workload", "engine", "fingerprint", "commit", "of", "cases", "machine"),
        *("metric", "account", "artifacts", "traces", "log_ratios", "winners"),
    }
)


class Record(BaseModel):
    """Its texts are masked when it is made or copied, so no record ever holds a secret."""

    # Other tools, and later releases, may add keys.
    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    def model_post_init(self, context: Any, /) -> None:
        vars(self).update(_without_secrets(vars(self)))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        masked = {**update, **_without_secrets(update)} if update else None
        return super().model_copy(update=masked, deep=deep)


def _without_secrets(fields: Mapping[str, Any]) -> dict[str, Any]:
    texts = {k: v for k, v in fields.items() if k not in _NO_FREE_TEXT and _may_hold_text(v)}
    return mask(texts) if texts else {}


def _may_hold_text(value: object) -> bool:
    return isinstance(value, str | list | dict) and bool(value)


class SparseRecord(Record):
    @model_serializer(mode="wrap")
    def _without_absent_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value is not None}


class MetricSamples(SparseRecord):
    unit: str
    samples: list[list[Annotated[FiniteFloat, Field(ge=0)]]]  # one list for each process launch
    summary: dict[str, float] = {}
    # As the metric was declared, so that a file can be judged without its plug-in.
    better: Literal["lower", "higher"] | None = None
    gate: Gate | None = None
    floor: Annotated[FiniteFloat, Field(gt=0)] | None = None
    threshold: Annotated[FiniteFloat, Field(ge=0)] | None = None
    compared_by: Literal["ratio", "difference"] | None = None
    fewest_calls: Annotated[int, Field(ge=0)] | None = None
    may_be_unknown: bool | None = None
    least_change: Annotated[FiniteFloat, Field(ge=0)] | None = None
    follows: str | None = None
    includes_load: bool | None = None

    @classmethod
    def of(cls, metric: "Metric", samples: Sequence[Sequence[float]]) -> "MetricSamples":
        launches = [list(launch) for launch in samples]
        return cls(
            unit=metric.unit,
            samples=launches,
            summary=summarise(launches),
            better=metric.better,
            gate=metric.gate,
            floor=metric.floor or None,
            threshold=metric.threshold if metric.threshold or metric.threshold_key else None,
            compared_by=None if metric.compared_by == "ratio" else metric.compared_by,
            fewest_calls=metric.fewest_calls or None,
            may_be_unknown=metric.may_be_unknown or None,
            least_change=metric.least_change or None,
            follows=metric.follows,
            includes_load=metric.includes_load or None,
        )

    def statistic(self, name: str) -> float | None:
        """From the samples, which every results file has. None if there are none."""
        return summarise(self.samples).get(name)


def nearest_rank(ordered: Sequence[float], percent: float) -> float:
    """Give a percentile of sorted values. It is always a value that was really seen."""
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def summarise(launches: Sequence[Sequence[float]]) -> dict[str, float]:
    values = sorted(value for launch in launches for value in launch)
    if not values:
        return {}
    return {
        "min": values[0],
        "median": statistics.median(values),
        "mean": statistics.fmean(values),
        **{f"p{rank}": nearest_rank(values, rank) for rank in (90, 95, 99)},
        "max": values[-1],
    }


class CaseRecord(Record):
    id: str
    workload: str
    engine: str
    params: dict[str, Any] = {}
    varied: dict[str, Any] = {}  # its values of the block's `vary`
    reason: str | None = None
    fingerprint: str | None = None
    notes: list[str] = []
    duration: float | None = None


class CaseResult(CaseRecord):
    status: Status
    metrics: dict[str, MetricSamples] = {}
    versions: dict[str, str] = {}
    details: dict[str, Any] = {}
    # Files by name, as bytes until the store has written them, and then as their paths.
    artifacts: dict[str, str | bytes] = {}
    machine: dict[str, Any] | None = None  # only where it is not the run's
    threshold: Annotated[FiniteFloat, Field(gt=0)] | None = None
    memory_floor: Annotated[FiniteFloat, Field(ge=0)] | None = None
    ceiling: Annotated[FiniteFloat, Field(gt=0)] | None = None

    def figure(self, metric: str, statistic: str = "median") -> float | None:
        return self.metrics[metric].statistic(statistic) if metric in self.metrics else None

    def joined_with(self, other: "CaseResult") -> "CaseResult":
        """One record of a case that was measured and checked. A pass never hides a failure."""
        worse = min(self, other, key=lambda result: WORST_FIRST.index(result.status))
        tables = ("metrics", "versions", "details", "artifacts")
        better = other if worse is self else self
        joined = {key: getattr(better, key) | getattr(worse, key) for key in tables}
        notes = list(dict.fromkeys(self.notes + other.notes))
        return worse.model_copy(update={**joined, "notes": notes})


class Shard(Record):
    index: int  # from 1
    count: Annotated[int, Field(ge=1, le=MOST_SHARDS)]
    of: list[str]  # the ids of all the shards' cases


class StoredWaiver(Record):
    """Records an `[[accept]]` entry of the matrix."""

    cases: str
    metric: str
    up_to: Annotated[FiniteFloat, Field(gt=0)] | None = None
    reason: str
    commit: str | None = None  # that added it, where a comparison has several


class MatrixFacts(Record):
    """Holds what a later comparison must know of a run's matrix."""

    cases: dict[str, list[str]] = {}  # every id, selected or not, with its tags
    waivers: list[StoredWaiver] = []


class Provenance(Record):
    """Says where a run was made, and from what."""

    perfsuite: str | None = None
    started: str | None = None
    commit: str | None = None
    dirty: bool | None = None
    changes: str | None = None  # a digest of the tree, by which a resumed run knows its code
    shard: Shard | None = None
    matrix: MatrixFacts | None = None
    machine: dict[str, Any] = {}


class Run(Provenance):
    format: int = FORMAT
    kind: str = "run"
    complete: bool = True  # false while the run goes on, and after it was interrupted
    cases: list[CaseResult]
    _path: "Path | None" = None

    @property
    def path(self) -> "Path | None":
        """This is where the run is stored, if this process has made it."""
        return self._path

    def _repr_html_(self) -> str:
        return notebook_table(self)

    def stored_at(self, path: "Path") -> "Run":
        self._path = path
        return self


def notebook_table(record: Record) -> str:
    """Show a record as Jupyter asks it to. Reports stand on records, so that is found by name."""
    import pkgutil

    return str(pkgutil.resolve_name("perfsuite.report.notebook:as_html")(record))
