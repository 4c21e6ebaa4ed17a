"""Measures one case, and checks its budget."""

import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import fmean
from typing import Any

from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.matrix.case import Case
from perfsuite.metrics import UNITS
from perfsuite.results.records import CaseResult, Metric, Status
from perfsuite.runner.environment import Side
from perfsuite.runner.launch import Launch, Subject
from perfsuite.runner.rig import Rig
from perfsuite.runner.sampling import sample, warm_up
from perfsuite.verdict.budgets import broken_budgets
from perfsuite.verdict.drift import drift


def measure(case: Case, side: Side, rig: Rig) -> CaseResult:
    """Whatever goes wrong with the case is in the result, not raised."""
    start = time.monotonic()
    subject = Subject(case, side, rig)
    samples: dict[str, list[list[float]]] = defaultdict(list)
    details: dict[str, Any] = {}
    try:
        for _ in range(case.settings.launches):
            for name, values in _measure_launch(subject, details).items():
                samples[name].append(values)
    except CaseError as error:
        metrics = {}
        status, reason = failure_status(case, error), str(error)
    else:
        metrics = {name: Metric.of(UNITS[name], samples[name]) for name in UNITS}
        if change := drift(samples["latency"]):
            subject.note(f"latency keeps drifting: {change:+.0%} from start to end of a launch")
        reason = "; ".join(broken_budgets(metrics, case.budget))
        status = "failed" if reason else "ok"
    return CaseResult(
        **case.identity(),
        status=status,
        reason=reason or None,
        metrics=metrics,
        notes=subject.notes,
        versions=subject.description.get("versions", {}),
        details={**subject.description.get("details", {}), **details},
        duration=time.monotonic() - start,
    )


def failure_status(case: Case, error: CaseError) -> Status:
    optional = case.engine.options.get("optional", False)
    return "skipped" if optional and isinstance(error, EngineUnavailableError) else "error"


def _measure_launch(subject: Subject, details: dict[str, Any]) -> dict[str, list[float]]:
    settings, lock = subject.case.settings, subject.rig.lock
    with ExitStack() as stack:
        # A load that is judged must not share the machine.
        with lock.exclusive() if "load_time" in subject.case.budget else lock.shared():
            launch = stack.enter_context(Launch(subject))
            launch.await_load()
        with lock.exclusive(), stack.pop_all():
            warm = warm_up(launch.time, estimate=launch.first_calls(), limit=settings.max_warmup)
            latency = sample(
                launch.time, warm, min_time=settings.min_time, min_samples=settings.min_samples
            )
            launch.describe()
    if not warm.settled:
        subject.note("latency had not settled when warm-up ended; consider raising `max_warmup`")
    details["items_per_call"] = launch.items
    details.setdefault("calls_per_sample", []).append(warm.calls_per_sample)
    return {
        "latency": latency,
        "throughput": [launch.items / fmean(latency)],
        **{name: [value] for name, value in launch.once.items()},
    }
