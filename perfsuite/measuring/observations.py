"""All that the launches of one case on one side have shown, and the result that it makes."""

import heapq
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from statistics import median
from typing import Any, TypeVar

from perfsuite.base.units import SECONDS
from perfsuite.environments.environment import log_event
from perfsuite.errors import CaseError, EngineUnavailableError, NotMeasuredError
from perfsuite.matrix.case import Case
from perfsuite.matrix.metrics import COMMON
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.input_times import CallsByInput, SlowestInputs, seconds_by_input
from perfsuite.results.names import CAPACITY, STAGE_PREFIX
from perfsuite.results.records import CaseResult, MetricSamples, Status
from perfsuite.sdk.metric import CPU_TIME, Metric
from perfsuite.verdict import capacity
from perfsuite.verdict.budgets import broken_budgets
from perfsuite.verdict.drift import drift
from perfsuite.verdict.metric import Thresholds
from perfsuite.verdict.outputs import Outputs
from perfsuite.worker.messages import Timing
from perfsuite.worker.server import Description, Findings

_STAGE = Metric("stage", SECONDS, better="lower", gate="request")
_MOST_SAMPLES_SHOWN = 5
_SPARE_CORES = 0.3  # Housekeeping threads, or a server's client, may keep this much busy.

K = TypeVar("K")
V = TypeVar("V")


@dataclass(eq=False)
class LaunchRecord:
    """What one launch has shown of one side. It is kept or dropped as a whole."""

    figures: dict[str, list[float]] = field(default_factory=dict)
    details: dict[str, object] = field(default_factory=dict)
    shortcuts: set[str] = field(default_factory=set)  # that it has taken
    glimpse: Outputs | None = None  # a little of its outputs
    typical_seconds: float | None = None  # of a call, without what other processes took if known
    cold_seconds: Sequence[float] = ()  # of the calls that were the first to get their inputs
    looks_cached: bool = False
    # The first call in which each output held each of "NaN" and "Inf". None if nobody looked.
    non_finite: dict[tuple[str, str], int] | None = None
    by_input: CallsByInput = field(default_factory=CallsByInput)


class Observations:
    """All that the launches of one case on one side have shown."""

    def __init__(self, subject: CaseOnSide, refused: Iterable[str] = ()) -> None:
        self.subject = subject
        self.refused = frozenset(refused)  # See `Context.refused`.
        self.case = subject.case
        self.records: list[LaunchRecord] = []  # of the launches that count
        self.latest = LaunchRecord()  # of the launch that is under way, or was last
        self.slowest_inputs = SlowestInputs()
        self.calls_per_cycle = 1
        self.error: CaseError | None = None
        self.notes: list[str] = []
        self.disturbances: list[str] = []  # the notes that bear on the other side's verdict too
        self.races: list[str] = []  # how each volley's outputs differed from single calls', if so
        self.description = Description({}, {})
        self.is_described = False
        self.imported: frozenset[str] = frozenset()  # in a comparison, by any of its processes
        self.details: dict[str, Any] = {"engine_kind": self.case.engine.kind}
        self._artifacts: dict[str, str | bytes] = {}

    @property
    def launches(self) -> int:
        return len(self.records)

    @property
    def samples(self) -> dict[str, list[list[float]]]:
        """Return each metric's samples, launch by launch."""
        return _by_key(each.figures for each in self.records)

    @property
    def non_finite(self) -> dict[tuple[str, str], int] | None:
        looked = [each.non_finite for each in self.records if each.non_finite is not None]
        return {key: calls[0] for key, calls in _by_key(looked).items()} if looked else None

    @property
    def own_files(self) -> Sequence[str]:
        """Return the project's files that the side has used, from the top of its checkout."""
        return self.description.own_files

    def start_over(self, refused: Iterable[str]) -> None:
        """Forget its launches, as the next ones are to be asked in another way."""
        self.refused, self.is_described = frozenset(refused), False
        self.records, self.races = [], []

    def start_launch(self) -> None:
        self.latest = LaunchRecord()

    def add_launch(self, figures: Mapping[str, list[float]], timings: Sequence[Timing]) -> None:
        """Make the latest launch count, with these figures."""
        declared, record = self.case.metrics, self.latest
        for name, values in figures.items():
            if name in declared or name.startswith(STAGE_PREFIX):
                record.figures[name] = values
            elif name not in COMMON:
                self.note(f"{name} was left out, as the installed plug-ins do not declare it")
        timings = list(map(self.slowest_inputs.take_names, timings))
        record.by_input = CallsByInput(timings, self.calls_per_cycle)
        typical = [each.cpu or each.wall for each in timings] or figures.get("latency")
        record.typical_seconds = median(typical) if typical else None
        if timings and timings[0].call_seconds:
            self.set_details(samples_are_calls=True)
        self.records.append(record)

    def drop(self, records: Container[LaunchRecord]) -> None:
        self.records = [each for each in self.records if each not in records]

    def fail(self, error: CaseError) -> None:
        self.error = error

    def forget_failure(self) -> None:
        """Give the side another try, as the failure may not have been its own fault."""
        self.error = None

    def set_details(self, **details: object) -> None:
        self.details |= details

    def add_launch_detail(self, key: str, value: object) -> None:
        self.latest.details[key] = value

    def add_artifacts(self, artifacts: Mapping[str, str | bytes]) -> None:
        self._artifacts |= artifacts

    def add_description(self, description: Description) -> None:
        self.add_imports(description.imported)
        self.description, self.is_described = replace(description, imported=()), True

    def add_imports(self, modules: Iterable[str]) -> None:
        self.imported = _one_copy(self.imported.union(modules))

    def by_input(self, names: Iterable[str]) -> dict[str, float]:
        """Return the seconds of these samples or sizes."""
        return seconds_by_input((each.by_input for each in self.records), names)

    def shown_inputs(self, sizes: Mapping[str, float]) -> list[str]:
        """Choose all of a cycle, in natural order, or the samples with the largest `sizes`."""
        if self.case.cycles_sizes:
            return sorted(sizes, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
        return heapq.nlargest(_MOST_SAMPLES_SHOWN, sizes, key=sizes.__getitem__)

    @property
    def fewest_calls(self) -> int:
        """Count the calls of the shortest launch, where each call was timed by itself."""
        return min((len(each.figures.get("latency", ())) for each in self.records), default=0)

    def add_findings(self, findings: Findings) -> None:
        for text in findings.notes:
            self.note(text)
        self.latest.looks_cached = findings.looks_cached
        if findings.non_finite is not None:
            self.latest.non_finite = {(name, kind): n for name, kind, n in findings.non_finite}

    def note_disturbance(self, text: str) -> None:
        self.disturbances.append(text)
        self.note(text)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def on_event(self, kind: str, text: str) -> None:
        if kind == "note":
            self.note(text)
        else:
            log_event(kind, text)

    def result(self, duration: float | None = None) -> CaseResult:
        """Make the side's result, and hold its figures to the case's budget."""
        if self.error:
            return self.record(failure_status(self.case, self.error), str(self.error), {}, duration)
        declared = self.case.metrics
        metrics = {k: MetricSamples.of(declared.get(k, _STAGE), v) for k, v in self.samples.items()}
        for kind, name in {kind: name for name, kind in self.non_finite or ()}.items():
            self.note(f"output {name!r} holds {kind}")
        for text in self.races[:1]:
            self.note(text)
        if seconds := self.by_input(self.slowest_inputs.names):
            self.details["by_input"] = {name: seconds[name] for name in self.shown_inputs(seconds)}
        elif change := drift(self.samples.get("latency", [])):
            self.note(f"latency keeps drifting: {change:+.0%} from start to end of a launch")
        self._note_busy_cores(metrics)
        if (load := self.case.settings.load) and CAPACITY in metrics:
            found = [each for (each,) in metrics[CAPACITY].samples]
            self.details[CAPACITY] = {"within": load.within, "interval": capacity.interval(found)}
        needs = {name: metric.fewest_calls for name, metric in declared.items()}
        reason = "; ".join(broken_budgets(metrics, self.case.budget, needs))
        return self.record("failed" if reason else "ok", reason, metrics, duration)

    def _note_busy_cores(self, metrics: Mapping[str, MetricSamples]) -> None:
        threads = self.case.engine.options.get("threads")
        # Under load, each caller has a thread too.
        if threads and CPU_TIME.name in metrics and not self.case.is_timed_under_load:
            used = metrics[CPU_TIME.name].summary["median"]
            cores = used / metrics["latency"].summary["mean"]
            if used > CPU_TIME.least_change and cores > threads + _SPARE_CORES:
                self.note(f"its calls keep {cores:.1f} cores busy, although `threads` is {threads}")

    def record(
        self, status: Status, reason: str, metrics: dict[str, MetricSamples], duration: float | None
    ) -> CaseResult:
        if requests := self.description.details.get("requests"):
            self.note(f"its requests were {requests}")
        return CaseResult(
            **self.case.identity(),
            status=status,
            reason=self.subject.setup.as_users(reason) or None,
            metrics=metrics,
            notes=self.notes,
            versions=dict(self.description.versions),
            details={
                **self.description.details,
                **self.details,
                **_by_key(each.details for each in self.records),
            },
            artifacts=self._artifacts,
            duration=duration,
            **vars(Thresholds.of(self.case.settings)),
        )


def _by_key(tables: Iterable[Mapping[K, V]]) -> dict[K, list[V]]:
    found: dict[K, list[V]] = {}
    for table in tables:
        for key, value in table.items():
            found.setdefault(key, []).append(value)
    return found


@cache
def _one_copy(modules: frozenset[str]) -> frozenset[str]:
    """Share one copy of equal sets, as thousands of cases may import the same modules."""
    return modules


def failure_status(case: Case, error: CaseError) -> Status:
    missing = case.is_optional and isinstance(error, EngineUnavailableError)
    return "skipped" if missing or isinstance(error, NotMeasuredError) else "error"
