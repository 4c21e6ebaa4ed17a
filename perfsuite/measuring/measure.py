"""Measures one case, and checks its budget."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from statistics import fmean, median

from perfsuite.base.metrics import unit_of
from perfsuite.environments.environment import Side
from perfsuite.errors import CaseError, EngineUnavailableError, NotMeasuredError
from perfsuite.host.host import Host
from perfsuite.host.locks import Locks
from perfsuite.matrix.case import Case
from perfsuite.measuring.launch import Launch
from perfsuite.measuring.sampling import Warm, sample, warm_up
from perfsuite.measuring.subject import Subject
from perfsuite.results.records import CaseResult, Metric, Status
from perfsuite.verdict.budgets import broken_budgets
from perfsuite.verdict.drift import drift

Inspect = Callable[[Launch], None]


class Readings:
    """The samples that the launches of one subject have given."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.samples: dict[str, list[list[float]]] = defaultdict(list)
        self.error: CaseError | None = None
        self.items = 1
        self.launches = 0
        self._batch_sizes: list[int] = []

    def add(self, launch: Launch, latency: list[float], warm: Warm | None) -> None:
        """`warm` is None for an engine that is not called."""
        series = dict(launch.series)
        self.items = launch.facts["items"]
        if warm:
            figures = {**launch.once, "throughput": self.items / fmean(latency)}
            if flops := launch.facts["flops"]:
                figures["gflops"] = flops / median(latency) / 1e9
            series |= {"latency": latency, **{name: [value] for name, value in figures.items()}}
            self._batch_sizes.append(warm.calls_per_sample)
            if not warm.settled and self.subject.case.warms_up:
                self.subject.note("latency had not settled when warm-up ended; raise `max_warmup`")
        for name, values in series.items():
            self.samples[name].append(values)
        self.launches += 1

    def result(self, duration: float | None = None) -> CaseResult:
        subject, case = self.subject, self.subject.case
        if self.error:
            return failure(subject, self.error, duration)
        metrics = {name: Metric.of(unit_of(name), each) for name, each in self.samples.items()}
        if change := drift(self.samples.get("latency", [])):
            subject.note(f"latency keeps drifting: {change:+.0%} from start to end of a launch")
        reason = "; ".join(broken_budgets(metrics, case.budget))
        sampling = {"items_per_call": self.items, "calls_per_sample": self._batch_sizes}
        return result_of(subject, "failed" if reason else "ok", reason, metrics, duration, sampling)


def result_of(
    subject: Subject,
    status: Status,
    reason: str | None,
    metrics: dict[str, Metric],
    duration: float | None,
    details: dict[str, object] | None = None,
) -> CaseResult:
    return CaseResult(
        **subject.case.identity(),
        status=status,
        reason=reason or None,
        metrics=metrics,
        notes=subject.notes,
        versions=subject.description.get("versions", {}),
        details=subject.description.get("details", {}) | subject.details | (details or {}),
        artifacts=subject.artifacts,
        duration=duration,
        threshold=subject.case.settings.threshold,
        ceiling=subject.case.settings.ceiling,
    )


def failure(subject: Subject, error: CaseError, duration: float | None) -> CaseResult:
    return result_of(subject, failure_status(subject.case, error), str(error), {}, duration)


def measure(case: Case, side: Side, host: Host) -> CaseResult:
    """Whatever goes wrong with the case is in the result, not raised."""
    start = time.monotonic()
    readings = Readings(Subject(case, side, host))
    try:
        for _ in range(case.settings.launches):
            measure_launch(readings, after=Launch.time_stages)
    except CaseError as error:
        readings.error = error
    return readings.result(time.monotonic() - start)


def failure_status(case: Case, error: CaseError) -> Status:
    missing = case.is_optional and isinstance(error, EngineUnavailableError)
    return "skipped" if missing or isinstance(error, NotMeasuredError) else "error"


def load_lock(case: Case, lock: Locks) -> AbstractContextManager[None]:
    """A load that is judged must not share the machine."""
    return lock.exclusive() if case.judges_load_time else lock.shared()


def measure_launch(
    readings: Readings, inspect: Inspect | None = None, *, after: Inspect | None = None
) -> None:
    """Add one launch. `inspect` gets it after its second call, and `after` after its last."""
    subject = readings.subject
    latency: list[float] = []
    warm = None
    with ExitStack() as stack:
        with load_lock(subject.case, subject.lock):
            launch = stack.enter_context(Launch(subject))
            launch.await_load()
        with subject.lock.exclusive(), stack.pop_all():
            if subject.case.engine.traits.is_called:
                latency, warm = _sample_calls(launch, inspect)
                if after:
                    after(launch)
            launch.finish()
    readings.add(launch, latency, warm)


def _sample_calls(launch: Launch, inspect: Inspect | None) -> tuple[list[float], Warm]:
    case = launch.subject.case
    settings = case.settings
    second = launch.first_calls()
    if inspect:
        inspect(launch)
    if case.warms_up:
        cold, warm = [], warm_up(launch.time, estimate=second, limit=settings.max_warmup)
    else:
        cold, warm = [launch.once["first_call"], second], Warm(second, False, 1)
    fewest = max(settings.min_samples, launch.facts["cycle"]) - len(cold)
    remaining = settings.min_time - sum(cold)
    return cold + sample(launch.time, warm, min_time=remaining, min_samples=fewest), warm
