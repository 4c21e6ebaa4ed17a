"""Measures one case, and checks its budget."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from statistics import fmean

from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.matrix.case import Case
from perfsuite.metrics import UNITS
from perfsuite.results.records import CaseResult, Metric, Status
from perfsuite.runner.environment import Side
from perfsuite.runner.launch import Launch, Subject
from perfsuite.runner.rig import Rig
from perfsuite.runner.sampling import Warm, sample, warm_up
from perfsuite.verdict.budgets import broken_budgets
from perfsuite.verdict.drift import drift


class Readings:
    """The samples that the launches of one subject have given."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.samples: dict[str, list[list[float]]] = defaultdict(list)
        self.error: CaseError | None = None
        self.items = 1
        self._batch_sizes: list[int] = []

    def add(self, launch: Launch, latency: list[float], warm: Warm) -> None:
        figures = {**launch.once, "throughput": launch.items / fmean(latency)}
        for name, value in figures.items():
            self.samples[name].append([value])
        self.samples["latency"].append(latency)
        self.items = launch.items
        self._batch_sizes.append(warm.calls_per_sample)
        if not warm.settled:
            self.subject.note("latency had not settled when warm-up ended; raise `max_warmup`")

    def result(self, duration: float | None = None) -> CaseResult:
        subject, case = self.subject, self.subject.case
        notes = list(subject.notes)
        if self.error:
            metrics = {}
            status, reason = failure_status(case, self.error), str(self.error)
        else:
            metrics = {name: Metric.of(UNITS[name], self.samples[name]) for name in UNITS}
            if change := drift(self.samples["latency"]):
                notes.append(f"latency keeps drifting: {change:+.0%} from start to end of a launch")
            reason = "; ".join(broken_budgets(metrics, case.budget))
            status = "failed" if reason else "ok"
        sampling = {"items_per_call": self.items, "calls_per_sample": self._batch_sizes}
        return CaseResult(
            **case.identity(),
            status=status,
            reason=reason or None,
            metrics=metrics,
            notes=notes,
            versions=subject.description.get("versions", {}),
            details={**subject.description.get("details", {}), **(sampling if metrics else {})},
            duration=duration,
            threshold=case.settings.threshold,
        )


def measure(case: Case, side: Side, rig: Rig) -> CaseResult:
    """Whatever goes wrong with the case is in the result, not raised."""
    start = time.monotonic()
    readings = Readings(Subject(case, side, rig))
    try:
        for _ in range(case.settings.launches):
            measure_launch(readings)
    except CaseError as error:
        readings.error = error
    return readings.result(time.monotonic() - start)


def failure_status(case: Case, error: CaseError) -> Status:
    optional = case.engine.options.get("optional", False)
    return "skipped" if optional and isinstance(error, EngineUnavailableError) else "error"


def load_lock(case: Case, rig: Rig) -> AbstractContextManager[None]:
    """A load that is judged must not share the machine."""
    return rig.lock.exclusive() if case.judges_load_time else rig.lock.shared()


def measure_launch(readings: Readings, inspect: Callable[[Launch], None] | None = None) -> None:
    """Add one launch to `readings`. `inspect` gets it after its second call."""
    subject = readings.subject
    settings = subject.case.settings
    with ExitStack() as stack:
        with load_lock(subject.case, subject.rig):
            launch = stack.enter_context(Launch(subject))
            launch.await_load()
        with subject.rig.lock.exclusive(), stack.pop_all():
            estimate = launch.first_calls()
            if inspect:
                inspect(launch)
            warm = warm_up(launch.time, estimate=estimate, limit=settings.max_warmup)
            latency = sample(
                launch.time, warm, min_time=settings.min_time, min_samples=settings.min_samples
            )
            launch.describe()
    readings.add(launch, latency, warm)
