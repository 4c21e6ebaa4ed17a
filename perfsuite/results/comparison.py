"""The outcome of comparing two sides. docs/compare.md describes its JSON."""

from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, SerializerFunctionWrapHandler, model_serializer

from perfsuite.results.records import FORMAT, CaseRecord, CaseResult, Record, Shard

MetricVerdict = Literal["regressed", "improved", "unchanged", "inconclusive"]
Verdict = Literal[MetricVerdict, "wrong", "added", "removed", "skipped", "error"]


class Change(Record):
    """One metric. Every ratio is head over base."""

    verdict: MetricVerdict
    ratio: Annotated[FiniteFloat, Field(gt=0)]
    low: float | None = None  # with `high`, the interval that holds for the whole run
    high: float | None = None
    bound: float | None = None  # a worse ratio is ruled out at 99%, for this case alone
    threshold: float | None = None
    unit: str = ""

    @model_serializer(mode="wrap")
    def _without_absent_figures(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value is not None}


class Cause(Record):
    """A node, or a stage, and the seconds by which it grew."""

    name: str
    delta: FiniteFloat
    share: FiniteFloat | None = None  # of the slowdown
    op: str | None = None
    stage: str | None = None
    shapes: str | None = None
    change: str = "changed"
    was: str | None = None

    @model_serializer(mode="wrap")
    def _as_given(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if key in self.model_fields_set}


class Explanation(Record):
    slowdown: FiniteFloat
    unexplained: FiniteFloat
    stages: list[Cause] = []
    traces: list[str] = []


class CaseComparison(CaseRecord):
    verdict: Verdict
    metrics: dict[str, Change] = {}
    causes: list[Cause] = []
    explanation: Explanation | None = None
    open: bool = False  # the run ended while it still wanted launches
    broken_budgets: list[str] = []
    launches: int = 0
    base: CaseResult | None = None
    head: CaseResult | None = None


class PackageChange(Record):
    name: str
    base: str | None
    head: str | None


class Comparison(Record):
    format: int = FORMAT
    complete: bool = True
    shard: Shard | None = None
    base: dict[str, Any] = {}
    head: dict[str, Any] = {}
    false_alarm_rate: float | None = None
    packages: list[PackageChange] = []
    warnings: list[str] = []
    cases: list[CaseComparison]
