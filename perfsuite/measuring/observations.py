"""All that the launches of one case on one side have shown, and the result that it makes."""

import heapq
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from statistics import median
from typing import Any

from perfsuite.base.units import SECONDS
from perfsuite.environments.environment import log_event
from perfsuite.errors import CaseError, EngineUnavailableError, NotMeasuredError
from perfsuite.matrix.case import Case
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.results.names import STAGE_PREFIX
from perfsuite.results.records import CaseResult, MetricSamples, Status
from perfsuite.sdk.metric import Metric
from perfsuite.verdict.budgets import broken_budgets
from perfsuite.verdict.drift import drift
from perfsuite.verdict.metric import Thresholds
from perfsuite.worker.messages import Timing
from perfsuite.worker.server import Description, Findings

_STAGE = Metric("stage", SECONDS, better="lower", gate="request")
_MOST_SAMPLES_SHOWN = 5


class Observations:
    """All that the launches of one case on one side have shown. Only its methods change it."""

    def __init__(self, subject: CaseOnSide) -> None:
        self.subject = subject
        self.case = subject.case
        self.launches = 0
        self.samples: dict[str, list[list[float]]] = defaultdict(list)  # of each launch
        self._by_input: dict[str, array[float]] = defaultdict(lambda: array("f"))  # of each launch
        self.error: CaseError | None = None
        self._failed_as_a_fork = False
        self.notes: list[str] = []
        self.disturbances: list[str] = []  # the notes that bear on the other side's verdict too
        # The first call in which each output held each of "NaN" and "Inf". None if nobody looked.
        self.non_finite: dict[tuple[str, str], int] | None = None
        self.description = Description({}, {})
        self.is_described = False
        self.imported: frozenset[str] = frozenset()  # in a comparison, by any of its processes
        self.details: dict[str, Any] = {"engine_kind": self.case.engine.kind}
        self._artifacts: dict[str, str | bytes] = {}

    @property
    def own_files(self) -> Sequence[str]:
        """Return the project's files that the side has used, from the top of its checkout."""
        return self.description.own_files

    def add_launch(self, figures: Mapping[str, list[float]], timings: Sequence[Timing]) -> None:
        declared, by_input = self.case.metrics, defaultdict(list)
        for name, values in figures.items():
            if name in declared or name.startswith(STAGE_PREFIX):
                self.samples[name].append(values)
            else:
                self.note(f"{name} was left out, as the installed plug-ins do not declare it")
        for timing in timings:
            for name, seconds in zip(timing.inputs, timing.call_seconds, strict=False):
                by_input[name].append(seconds)
        for name, calls in by_input.items():
            self._by_input[name].append(median(calls))
        if timings and timings[0].call_seconds:
            self.set_details(samples_are_calls=True)
        self.launches += 1

    def fail(self, error: CaseError, *, as_a_fork: bool = False) -> None:
        self.error, self._failed_as_a_fork = error, as_a_fork

    def forget_failure(self) -> None:
        """Give the side another try, as the failure may not have been its own fault."""
        self.error = None

    def set_details(self, **details: object) -> None:
        self.details |= details

    def add_launch_detail(self, key: str, value: object) -> None:
        self.details.setdefault(key, []).append(value)

    def add_artifacts(self, artifacts: Mapping[str, str | bytes]) -> None:
        self._artifacts |= artifacts

    def add_description(self, description: Description) -> None:
        self.add_imports(description.imported)
        self.description, self.is_described = replace(description, imported=()), True

    def add_imports(self, modules: Iterable[str]) -> None:
        self.imported = _one_copy(self.imported.union(modules))

    def by_input(self) -> dict[str, float]:
        """Return the seconds of each sample or size."""
        return {name: median(launches) for name, launches in self._by_input.items()}

    def shown_inputs(self, sizes: Mapping[str, float]) -> list[str]:
        """Choose all of a cycle, in natural order, or the samples with the largest `sizes`."""
        if self.case.cycles_sizes:
            return sorted(sizes, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
        return heapq.nlargest(_MOST_SAMPLES_SHOWN, sizes, key=sizes.__getitem__)

    @property
    def fewest_calls(self) -> int:
        """Count the calls of the shortest launch, where each call was timed by itself."""
        return min(map(len, self.samples.get("latency", ())), default=0)

    def add_findings(self, findings: Findings) -> None:
        for text in findings.notes:
            self.note(text)
        if findings.non_finite is not None:
            seen = {(name, kind): call for name, kind, call in findings.non_finite}
            noted = {kind for _, kind in self.non_finite or ()}
            self.non_finite = seen | (self.non_finite or {})
            for kind, name in {kind: name for name, kind in self.non_finite}.items():
                if kind not in noted:
                    self.note(f"output {name!r} holds {kind}")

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
            if self._failed_as_a_fork:
                self.note("it was forked after its imports; `fork = false` starts it plainly")
            return self.record(failure_status(self.case, self.error), str(self.error), {}, duration)
        declared = self.case.metrics
        metrics = {k: MetricSamples.of(declared.get(k, _STAGE), v) for k, v in self.samples.items()}
        if seconds := self.by_input():
            self.details["by_input"] = {name: seconds[name] for name in self.shown_inputs(seconds)}
        elif change := drift(self.samples.get("latency", [])):
            self.note(f"latency keeps drifting: {change:+.0%} from start to end of a launch")
        pooled = sum(map(len, self.samples.get("latency", ())))
        for name in self.case.budget:
            if name in declared and pooled < (needed := declared[name].fewest_calls):
                self.note(f"the budget on {name} is inconclusive: it needs {needed} samples")
        reason = "; ".join(broken_budgets(metrics, self.case.budget))
        return self.record("failed" if reason else "ok", reason, metrics, duration)

    def record(
        self, status: Status, reason: str, metrics: dict[str, MetricSamples], duration: float | None
    ) -> CaseResult:
        return CaseResult(
            **self.case.identity(),
            status=status,
            reason=self.subject.setup.as_users(reason) or None,
            metrics=metrics,
            notes=self.notes,
            versions=dict(self.description.versions),
            details={**self.description.details, **self.details},
            artifacts=self._artifacts,
            duration=duration,
            **vars(Thresholds.of(self.case.settings)),
        )


@cache
def _one_copy(modules: frozenset[str]) -> frozenset[str]:
    """Share one copy of equal sets, as thousands of cases may import the same modules."""
    return modules


def failure_status(case: Case, error: CaseError) -> Status:
    missing = case.is_optional and isinstance(error, EngineUnavailableError)
    return "skipped" if missing or isinstance(error, NotMeasuredError) else "error"
