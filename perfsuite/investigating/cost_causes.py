"""Names the lines that a case's extra memory, or its slower start, comes from."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from perfsuite.base.units import BYTES
from perfsuite.environments.environment import interpreter_of
from perfsuite.errors import CaseError
from perfsuite.investigating.suspects import with_touched_lines
from perfsuite.matrix.case import Case
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launching.loader import Loader
from perfsuite.results.comparison import CaseComparison, Cause
from perfsuite.verdict.causes import rank_causes
from perfsuite.verdict.node_changes import Row, node_changes
from perfsuite.verdict.waivers import has_another_cause
from perfsuite.worker.causes import Causes
from perfsuite.worker.probes import memory

_MOST_STARTS, _SECONDS_FOR_STARTS = 3, 40.0
_FEWEST_CALLS, _MOST_CALLS, _SECONDS_OF_CALLS = 6, 100, 1.0
# One start, or one peak, differs from the next. A cause must make up the second share of the whole
# change. Unless it makes up half, it must also have grown by the first share of itself.
_LEAST_GROWTH, _LEAST_SHARE = 0.5, 0.05
_PROFILER = "memray"


def explain_start(outcome: CaseComparison, base: Loader, head: Loader) -> list[Cause]:
    metrics = head.side.case.metrics
    name = next((each for each in _unexplained(outcome) if metrics[each].includes_load), None)
    if name is None:
        return []
    _require_own_process(head, name)
    start, launches = time.monotonic(), list[list[Sequence[Row]]]()
    with head.side.subject.lock.exclusive():
        while len(launches) < _MOST_STARTS and time.monotonic() - start < _SECONDS_FOR_STARTS:
            launches.append([_start_of(each) for each in (base, head)])
    return _ranked(outcome, name, launches)


def explain_memory(outcome: CaseComparison, base: Loader, head: Loader) -> list[Cause]:
    """A leak raises the peaks too, and the peak of the calls is part of the whole peak."""
    case = head.side.case
    views = {name: _view_of(name, case) for name in _unexplained(outcome)}
    sizes = [name for name in views if case.metrics[name].unit == BYTES]
    name = min(
        sizes, key=lambda each: ["kept", "of_calls", "peak", None].index(views[each]), default=None
    )
    if name is None:
        return []
    if (view := views[name]) is None:
        raise CaseError(f"no profile shows {name}")
    _require_own_process(head, name)
    seconds = (outcome.base and outcome.base.figure("latency")) or _SECONDS_OF_CALLS
    calls = max(_FEWEST_CALLS, min(_MOST_CALLS, int(_SECONDS_OF_CALLS / seconds)))
    old, new = (_memory_of(each, calls, leaks=view == "kept") for each in (base, head))
    if view != "kept":
        return _ranked(outcome, name, [[old[view], new[view]]])
    try:
        causes = _ranked(outcome, name, [[old[view], new[view]]])
    except CaseError:
        causes = _ranked(outcome, name, [[old["resident"], new["resident"]]])
    known = {(each["name"], each["source"]) for each in old["keepers"]}
    keepers = [each for each in new["keepers"] if (each["name"], each["source"]) not in known]
    return _with_keeper(causes, keepers[0], base, head) if keepers else causes


def _unexplained(outcome: CaseComparison) -> Iterator[str]:
    for name, change in outcome.metrics.items():
        if change.verdict == "regressed" and not has_another_cause(change, outcome.metrics):
            yield name


def _view_of(name: str, case: Case) -> str | None:
    if case.metrics[name].compared_by == "difference":
        return "kept"
    peaks = {each.name: "peak" for each in memory.METRICS}
    return (peaks | {memory.OF_CALLS.name: "of_calls"}).get(name)


def _require_own_process(head: Loader, metric: str) -> None:
    if head.side.case.workload.is_a_process or not head.side.case.engine.traits.is_called:
        raise CaseError(f"{metric} is another program's, which cannot be followed")


def _start_of(loader: Loader) -> Sequence[Row]:
    subject = loader.side.subject
    with closing(subject.start_worker()) as worker:
        return worker.ask(Causes.of_start, subject.spec, loader.prepared)


def _memory_of(loader: Loader, calls: int, *, leaks: bool) -> dict[str, list[dict[str, object]]]:
    subject = _with_profiler(loader.side.subject)
    with subject.lock.shared(), closing(subject.start_worker()) as worker:
        return worker.ask(Causes.of_memory, subject.spec, loader.prepared, calls, leaks)


def _with_profiler(subject: CaseOnSide) -> CaseOnSide:
    if interpreter_of(subject.environment(), subject.host).has(_PROFILER):
        return subject
    overrides = subject.setup.overrides
    overrides = replace(overrides, requires=[*overrides.requires, _PROFILER])
    return replace(subject, setup=replace(subject.setup, overrides=overrides))


def _ranked(
    outcome: CaseComparison, name: str, launches: Sequence[Sequence[Sequence[Row]]]
) -> list[Cause]:
    change, before = outcome.metrics[name], outcome.base and outcome.base.figure(name)
    growth = change.difference or (before or 0) * change.worsening
    ranked = rank_causes([node_changes(*each) for each in launches], slowdown=growth, worsening=1)
    causes = [
        # Tracing slows plain Python many times over, so no cause gets more than its share.
        each.model_copy(update={"metric": name, "delta": (each.share or 0) * growth})
        for each in ranked
        if (each.share or 0) >= _LEAST_SHARE
        and each.delta >= min(growth / 2, _LEAST_GROWTH * (each.before or 0))
    ]
    if not causes:
        raise CaseError(f"no line in the case's own process accounts for its {name}")
    return causes


def _with_keeper(causes: list[Cause], keeper: Row, base: Loader, head: Loader) -> list[Cause]:
    """What an unchanged line allocates as it always did is the doing of the line that keeps it."""
    setups = base.side.subject.setup, head.side.subject.setup
    kept = [
        each
        for each in causes
        if each.line not in with_touched_lines(each, *setups).touched
        or (each.file, each.line) == (keeper["file"], keeper["line"])
    ]
    if not kept:
        return causes
    first = kept[0]
    is_its_own = (first.file, first.line) == (keeper["file"], keeper["line"])
    where = f"{first.file}:{first.line}" if first.file else first.name
    cause = Cause(
        **keeper,
        metric=first.metric,
        op=first.op if is_its_own else "Python",
        change="changed" if is_its_own else f"it keeps what {where} allocates",
        delta=sum(each.delta for each in kept),
        share=sum(each.share or 0 for each in kept),
    )
    return sorted([cause, *(e for e in causes if e not in kept)], key=lambda each: -each.delta)
