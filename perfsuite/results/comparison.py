"""Records the outcome of comparing two sides. docs/compare.md describes its JSON."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, SerializerFunctionWrapHandler, model_serializer

from perfsuite.base.units import more_is_better
from perfsuite.results.ranking import RankedJob
from perfsuite.results.records import (
    FORMAT,
    CaseRecord,
    CaseResult,
    Record,
    Shard,
    SparseRecord,
    StoredWaiver,
    notebook_table,
)

MetricVerdict = Literal["regressed", "improved", "unchanged", "inconclusive"]
Verdict = Literal[
    MetricVerdict, "wrong", "accepted", "untouched", "added", "removed", "skipped", "error"
]

WITHIN_NOISE = "within noise"  # a stage's `change`


class Change(SparseRecord):
    """Says how one metric changed. Every ratio is head over base."""

    verdict: MetricVerdict
    ratio: Annotated[FiniteFloat, Field(gt=0)]
    low: float | None = None  # with `high`, the interval that holds for the whole run
    high: float | None = None
    bound: float | None = None  # a worse ratio is ruled out at 99%, for this case alone
    threshold: float | None = None
    ceiling: float | None = None
    unit: str = ""
    better: Literal["lower", "higher"] | None = None
    log_ratios: list[float] | None = None  # of each trial: all that it was judged on
    difference: float | None = None  # head less base, for a metric that is judged as one
    explained_by: str | None = None  # the metric whose change accounts for this one's

    @property
    def worsening(self) -> float:
        """This is 0.25 for a time that is 25% longer, and for the rate that goes with it."""
        return self._worsening_at(self.ratio)

    @property
    def worst(self) -> float:
        """Return the largest worsening that is not ruled out."""
        return math.inf if self.bound is None else self._worsening_at(self.bound)

    @property
    def is_past_threshold(self) -> bool:
        return self.worsening > (self.threshold or 0)

    @property
    def awaits_confirmation(self) -> bool:
        """Say whether it shows a regression, and lacks only the trials to have it called."""
        if self.verdict != "inconclusive" or self.bound is None or not self.is_past_threshold:
            return False
        # The margin of the bound, taken the other way, rules out that nothing has changed.
        is_clear = (1 + self.worsening) ** 2 > 1 + self.worst
        trials = [self._worsening_at(math.exp(each)) for each in self.log_ratios or ()]
        return is_clear or min(trials, default=0) > (self.threshold or 0)

    @property
    def is_undecided(self) -> bool:
        """Say whether it is inconclusive in a way that must not pass."""
        if self.verdict != "inconclusive" or self.ceiling is None:
            return False
        return self.awaits_confirmation or self.worst > max(self.ceiling, self.threshold or 0)

    @property
    def fails(self) -> bool:
        return self.verdict == "regressed" or self.is_undecided

    def _worsening_at(self, ratio: float) -> float:
        return (1 / ratio if more_is_better(self.unit, self.better) else ratio) - 1


class Cause(Record):
    """Names a node, a line or a stage, with the amount by which it grew."""

    name: str
    metric: str = "latency"  # that it explains, or "outputs"
    # In the metric's unit. For outputs, it is the largest error as a share of the largest value.
    delta: FiniteFloat
    share: FiniteFloat | None = None  # of the slowdown
    op: str | None = None
    stage: str | None = None
    shapes: str | None = None
    change: str = "changed"
    was: str | None = None
    before: FiniteFloat | None = None  # its seconds on the base
    # Of one of the user's functions, on HEAD:
    file: str | None = None
    span: Annotated[list[int], Field(min_length=2, max_length=2)] | None = None  # of its lines
    line: int | None = None  # that grew most
    source: str | None = None  # of that line
    touched: list[int] = []  # its lines that differ from the base's

    @model_serializer(mode="wrap")
    def _as_given(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if key in self.model_fields_set}


class Frame(Record):
    """Gives the seconds of one path of calls or modules on each side, for a flame graph."""

    path: list[str]
    before: FiniteFloat
    after: FiniteFloat


class Proof(Record):
    """Says what taking the suspects back has shown."""

    metric: str
    share: FiniteFloat  # of the regression, which went away without them
    changes: int  # that were candidates
    seconds: float
    is_smallest: bool = True  # Otherwise time ran out before they were narrowed down.


class Explanation(Record):
    slowdown: FiniteFloat  # in seconds; 0 where no time of a call has regressed
    unexplained: FiniteFloat
    stages: list[Cause] = []
    traces: list[str] = []
    suspects: list[str] = []  # the keys, models and packages that may have caused it
    proof: Proof | None = None
    flame: list[Frame] = []


class InputChange(Record):
    """Gives the seconds that one sample of a dataset, or one size of a cycle, took on each side."""

    name: str
    before: FiniteFloat
    after: FiniteFloat


class Acceptance(Record):
    """Records something that would have failed, and what covers it."""

    metric: str  # or "outputs", "comparison" or "budget"
    finding: str
    reason: str
    waiver: StoredWaiver | None = None  # None where HEAD has loosened a limit


class Difference(Record):
    """Names a key in which the two sides differ. None stands for a key that is not set."""

    key: str
    base: Any
    head: Any


class CaseComparison(CaseRecord):
    verdict: Verdict
    accepted: list[Acceptance] = []
    differences: list[Difference] = []
    basis: str | None = None  # a digest of its definitions and limits, for `--resume`
    metrics: dict[str, Change] = {}
    causes: list[Cause] = []
    explanation: Explanation | None = None
    inputs: list[InputChange] = []
    open: bool = False  # the run ended while it still wanted launches
    broken_budgets: list[str] = []
    launches: int = 0
    trials: list[int] = []  # how many launches in a row came from the same fork servers
    calls: int | None = None  # a side, that the verdict rests on
    tests: int | None = None  # in place of the comparison's, where its call turned out to stream
    base: CaseResult | None = None
    head: CaseResult | None = None

    @property
    def unwaived(self) -> dict[str, Change]:
        waived = {each.metric for each in self.accepted if each.waiver}
        return {name: change for name, change in self.metrics.items() if name not in waived}


class PackageChange(Record):
    name: str
    base: str | None
    head: str | None
    imported: bool = False  # a case is known to have imported it


class ChangedFile(SparseRecord):
    """Says what became of a file that differs between the sides."""

    path: str
    account: Literal["used", "applied", "unreached"]
    cases: list[str] | None = None  # that used it
    to: str | None = None  # what it was applied to: "environment", "build" or "matrix"


class Reach(Record):
    """Lists HEAD's changed lines of Python, file by file, that some case ran and that none did."""

    ran: dict[str, list[int]] = {}
    missed: dict[str, list[int]] = {}


class Comparison(Record):
    format: int = FORMAT
    kind: str = "comparison"
    complete: bool = True
    shard: Shard | None = None
    base: dict[str, Any] = {}
    head: dict[str, Any] = {}
    false_alarm_rate: float | None = None
    tests: int | None = None  # the gated metrics of all cases, among which that rate is shared
    gate: list[str] = []  # the metrics that `--gate` named
    command: list[str] = []  # the arguments that repeat it
    packages: list[PackageChange] = []
    files: list[ChangedFile] = []
    reach: Reach = Reach()
    has_matrix: bool = True  # Otherwise a command line named its cases.
    model_files: list[str] = []  # that git shows as changed
    errors: list[str] = []  # which fail the comparison as a whole
    warnings: list[str] = []
    cases: list[CaseComparison]
    # Only `rank` gives these.
    winners: list[str] = []
    jobs: list[RankedJob] = []

    def _repr_html_(self) -> str:
        return notebook_table(self)


def merged_packages(changes: Iterable[PackageChange]) -> list[PackageChange]:
    """List each change once, with imported packages first, as a report may cut the list short."""
    found: dict[object, PackageChange] = {}
    for change in sorted(changes, key=lambda change: not change.imported):
        found.setdefault((change.name, change.base, change.head), change)
    return list(found.values())


def merged_files(entries: Iterable[ChangedFile]) -> list[ChangedFile]:
    """Join the accounts of a comparison's parts. A file is used if any part has used it."""
    found: dict[str, ChangedFile] = {}
    for entry in entries:
        known = found.setdefault(entry.path, entry)
        if entry.cases and entry is not known:
            cases = list(dict.fromkeys([*(known.cases or ()), *entry.cases]))
            found[entry.path] = entry.model_copy(update={"cases": cases})
    return list(found.values())


def merged_reach(parts: Iterable[Reach]) -> Reach:
    """Join the reach of a comparison's parts. A line has run if any part has run it."""
    ran: dict[str, set[int]] = defaultdict(set)
    changed: dict[str, set[int]] = defaultdict(set)
    for part in parts:
        for whole, lines in ((ran, part.ran), (changed, part.missed)):
            for file, numbers in lines.items():
                whole[file].update(numbers)
    missed = {file: numbers - ran[file] for file, numbers in changed.items()}
    return Reach(ran=_in_order(ran), missed=_in_order(missed))


def _in_order(lines: Mapping[str, set[int]]) -> dict[str, list[int]]:
    return {file: sorted(lines[file]) for file in sorted(lines) if lines[file]}


def values_text(difference: Difference) -> str:
    if difference.base == difference.head:  # as both are masked
        return "differs"
    values = (difference.base, difference.head)
    return " -> ".join("unset" if v is None else json.dumps(v, ensure_ascii=False) for v in values)


def versions_text(change: PackageChange) -> str:
    return f"{change.base or 'absent'} -> {change.head or 'absent'}"
