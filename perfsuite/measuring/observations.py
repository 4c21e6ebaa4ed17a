"""All that the launches of one case on one side have shown, and the result that it makes."""

import heapq
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from statistics import median

from perfsuite.base.units import SECONDS
from perfsuite.environments.environment import log_event
from perfsuite.errors import CaseError, EngineUnavailableError, NotMeasuredError
from perfsuite.matrix.case import Case
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.forks.pool import Family
from perfsuite.results.names import STAGE_PREFIX, TAILS
from perfsuite.results.records import CaseResult, MetricSamples, Status
from perfsuite.sdk.metric import Metric
from perfsuite.verdict.budgets import broken_budgets
from perfsuite.verdict.drift import drift
from perfsuite.verdict.metric import Thresholds
from perfsuite.verdict.tails import lacking_calls
from perfsuite.worker.protocol import Message

_STAGE = Metric("stage", SECONDS, better="lower", gate="request")
_MOST_SAMPLES_SHOWN = 5


class Observations:
    def __init__(self, subject: CaseOnSide) -> None:
        self.subject = subject
        self.case = subject.case
        self.launches = 0
        self.samples: dict[str, list[list[float]]] = defaultdict(list)
        self._by_input: dict[str, array[float]] = defaultdict(lambda: array("f"))  # of each launch
        self.error: CaseError | None = None
        self.notes: list[str] = []
        self.disturbances: list[str] = []  # the notes that bear on the other side's verdict too
        # The first call in which each output held each of "NaN" and "Inf". None if nobody looked.
        self.non_finite: dict[tuple[str, str], int] | None = None
        self.failed_as_a_fork = False
        # What one launch passes on to the next.
        self.prepared: Message | None = None
        self.family: Family | None = None  # of fork servers; None asks for another
        self.warm_batch: int | None = None  # calls in a sample, where two calls warm it up
        self.seconds_retaken = 0.0
        self.runs_in_slices: bool | None = None
        self.keeps_growing = False  # for as long as a launch may go on
        self.description: Message = {}
        self.imported: frozenset[str] = frozenset()  # in a comparison, by any of its processes
        self.details: Message = {"engine_kind": self.case.engine.kind}  # besides the worker's own
        self.artifacts: dict[str, str | bytes] = {}

    def add_launch(self, figures: Mapping[str, list[float]]) -> None:
        declared = self.case.metrics
        for name, values in figures.items():
            if name in declared or name.startswith(STAGE_PREFIX):
                self.samples[name].append(values)
            else:
                self.note(f"{name} was left out, as the installed plug-ins do not declare it")
        self.launches += 1

    def add_imports(self, modules: Iterable[str]) -> None:
        self.imported = _one_copy(self.imported.union(modules))

    def add_inputs(self, seconds: Mapping[str, float]) -> None:
        for name, each in seconds.items():
            self._by_input[name].append(each)

    def by_input(self) -> dict[str, float]:
        """The seconds of each sample or size."""
        return {name: median(launches) for name, launches in self._by_input.items()}

    def shown_inputs(self, sizes: Mapping[str, float]) -> list[str]:
        """All of a cycle, from the smallest. Of a dataset, those with the largest `sizes`."""
        if self.case.workload.options.get("cycle"):
            return sorted(sizes, key=lambda name: list(map(int, re.findall(r"=(\d+)", name))))
        return heapq.nlargest(_MOST_SAMPLES_SHOWN, sizes, key=sizes.__getitem__)

    @property
    def fewest_calls(self) -> int:
        """Of a launch, where each was timed by itself."""
        return min(map(len, self.samples.get("latency", ())), default=0)

    def add_findings(self, findings: Message) -> None:
        """What a launch has seen of its calls."""
        for text in findings["notes"]:
            self.note(text)
        if findings["non_finite"] is not None:
            seen = {(name, kind): call for name, kind, call in findings["non_finite"]}
            self.non_finite = seen | (self.non_finite or {})
            for kind, name in {kind: name for name, kind in self.non_finite}.items():
                if not any(note.endswith(f" holds {kind}") for note in self.notes):
                    self.note(f"output {name!r} holds {kind}")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def on_event(self, kind: str, text: str) -> None:
        if kind == "note":
            self.note(text)
        else:
            log_event(kind, text)

    def result(self, duration: float | None = None) -> CaseResult:
        """Of the samples, which are held to the case's budget."""
        if self.error:
            if self.failed_as_a_fork:
                self.note("it was forked after its imports; `fork = false` starts it plainly")
            return self.record(failure_status(self.case, self.error), str(self.error), {}, duration)
        declared = self.case.metrics
        metrics = {k: MetricSamples.of(declared.get(k, _STAGE), v) for k, v in self.samples.items()}
        if seconds := self.by_input():
            self.details["by_input"] = {name: seconds[name] for name in self.shown_inputs(seconds)}
        elif change := drift(self.samples.get("latency", [])):
            self.note(f"latency keeps drifting: {change:+.0%} from start to end of a launch")
        pooled = sum(map(len, self.samples.get("latency", ())))
        for name in lacking_calls(self.case.budget, pooled):
            self.note(f"the budget on {name} is inconclusive: it needs {TAILS[name]} samples")
        reason = "; ".join(broken_budgets(metrics, self.case.budget))
        return self.record("failed" if reason else "ok", reason, metrics, duration)

    def record(
        self, status: Status, reason: str, metrics: dict[str, MetricSamples], duration: float | None
    ) -> CaseResult:
        return CaseResult(
            **self.case.identity(),
            status=status,
            reason=self.subject.side.as_users(reason) or None,
            metrics=metrics,
            notes=self.notes,
            versions=self.description.get("versions", {}),
            details=self.description.get("details", {}) | self.details,
            artifacts=self.artifacts,
            duration=duration,
            **vars(Thresholds.of(self.case.settings)),
        )


@cache
def _one_copy(modules: frozenset[str]) -> frozenset[str]:
    """Thousands of cases may import the same thousands of modules."""
    return modules


def failure_status(case: Case, error: CaseError) -> Status:
    missing = case.is_optional and isinstance(error, EngineUnavailableError)
    return "skipped" if missing or isinstance(error, NotMeasuredError) else "error"
