"""Profiles both sides of a case whose calls have slowed, in workers of their own."""

import dataclasses
import heapq
import math
import os
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from perfsuite.base.units import RATE, SECONDS
from perfsuite.matrix.case import Case
from perfsuite.matrix.metrics import COMMON
from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.measuring.launching.launch import Launch, load_together, on_each
from perfsuite.measuring.launching.loader import Loader
from perfsuite.measuring.observations import Observations
from perfsuite.results.comparison import WITHIN_NOISE, CaseComparison, Cause, Explanation, Frame
from perfsuite.sdk.metric import Metric
from perfsuite.verdict.causes import is_beyond_noise, more_telling, rank_causes
from perfsuite.verdict.node_changes import (
    NodeChange,
    Row,
    node_changes,
    scaled,
    slowest_calls,
    without_layer_numbers,
)
from perfsuite.verdict.stopping import AtLeast
from perfsuite.worker.drivers.each_call import FIRST_TOKEN, PER_TOKEN
from perfsuite.worker.messages import Timing
from perfsuite.worker.server import Server

_WARM_UP = 2
_FEWEST_PAIRS, _MOST_PAIRS, _SECONDS = 5, 100, 3.0  # in each launch
_MOST_LAUNCHES, _SECONDS_FOR_LAUNCHES = 3, 40.0
_STAGE_PAIRS = 5
_MOST_SECONDS = 10.0  # in each launch, for a tail or a small change
_CLEAR_WORSENING = 0.2  # Under this, a change needs more than the usual seconds.
_PAST_A_TAIL, _RARE = 5, 0.02
_MOST_FRAMES = 400


def explain_time(
    outcome: CaseComparison, base: Loader, head: Loader, *, together: bool, traces: Path
) -> tuple[list[Cause], Explanation] | None:
    """Give None if no time of a call has regressed."""
    if (found := _slowdown(outcome, head.side.case)) is None:
        return None
    metric, slowdown, worsening, slow_share = found
    with head.side.subject.lock.exclusive():
        launches = list(_launches(base, head, together, traces / outcome.id, found))

    def ranked(view: Callable[[Sequence[Row]], Sequence[Row]]) -> list[Cause]:
        changes = [node_changes(view(old.nodes), view(new.nodes)) for old, new in launches]
        return rank_causes(changes, slowdown=slowdown, worsening=worsening)

    causes = ranked(partial(slowest_calls, share=slow_share) if slow_share else list)
    if head.side.case.workload.streams and not slow_share:
        causes = more_telling(causes, ranked(without_layer_numbers))
    if not slow_share and all(side.shares for sides in launches for side in sides):
        seconds = slowdown / worsening
        changes = [
            node_changes(scaled(old.shares, seconds), scaled(new.shares, seconds + slowdown))
            for old, new in launches
        ]
        causes = rank_causes(changes, slowdown=slowdown, worsening=worsening) or causes
    before, after = launches[0]
    stages = [_stage(name, before, after, worsening) for name in after.stages]
    stages += _stream_stages(outcome)
    explanation = Explanation(
        slowdown=slowdown,
        unexplained=slowdown * max(0, 1 - sum(cause.share or 0 for cause in causes)),
        stages=sorted(stages, key=lambda stage: -stage.delta),
        traces=before.traces + after.traces,
        flame=_flame(launches),
    )
    return [each.model_copy(update={"metric": metric}) for each in causes], explanation


def _flame(launches: Sequence[tuple["_Profiled", "_Profiled"]]) -> list[Frame]:
    seconds: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for sides in launches:
        for index, side in enumerate(sides):
            for path, each in side.paths:
                seconds[tuple(path)][index] += each / len(launches)
    largest = heapq.nlargest(_MOST_FRAMES, seconds.items(), key=lambda each: max(each[1]))
    return [Frame(path=list(path), before=old, after=new) for path, (old, new) in largest if path]


class _Profiled:
    """What one launch's profile shows of a side."""

    def __init__(self, timed: Loader) -> None:
        subject = dataclasses.replace(timed.side.subject, profiling=True)
        self.loader = Loader(Observations(subject), timed.prepared)
        self.nodes: list[dict[str, Any]] = []
        self.shares: list[dict[str, Any]] = []  # of a call, where Python was sampled too
        self.stages: dict[str, list[float]] = defaultdict(list)
        self.paths: Sequence[tuple[Sequence[str], float]] = []
        self.traces: list[str] = []


def _launches(
    base: Loader, head: Loader, together: bool, folder: Path, slowdown: "_Slowdown"
) -> Iterator[tuple[_Profiled, _Profiled]]:
    """Make several where they are quick, as each process has a speed of its own."""
    start = time.monotonic()
    for count in range(1, _MOST_LAUNCHES + 1):
        sides, pairs = {"base": _Profiled(base), "head": _Profiled(head)}, None
        for group in [list(sides)] if together else [["head"], ["base"]]:
            chosen, traces = {k: sides[k] for k in group}, folder if count == 1 else None
            pairs = _profile(chosen, pairs, traces, slowdown)
        yield sides["base"], sides["head"]
        if (time.monotonic() - start) * (count + 1) / count > _SECONDS_FOR_LAUNCHES:
            return


def _stage(name: str, before: _Profiled, after: _Profiled, worsening: float) -> Cause:
    new = after.stages[name]
    old = before.stages.get(name) or [0.0] * len(new)
    cause = Cause(name=name, before=median(old), delta=median(new) - median(old))
    change = NodeChange(name, cause, [b - a for a, b in zip(old, new, strict=False)])
    is_clear = is_beyond_noise([change], worsening)
    return cause if is_clear else cause.model_copy(update={"change": WITHIN_NOISE})


class _Slowdown(NamedTuple):
    metric: str
    seconds: float  # of a call, by the timed runs
    worsening: float
    slow_share: float = 0  # of the calls, if only so many of them have slowed


def _slowdown(outcome: CaseComparison, case: Case) -> _Slowdown | None:
    worse = {name: e.worsening for name, e in outcome.metrics.items() if e.verdict == "regressed"}
    if parts := {name: each for name, each in worse.items() if case.metrics[name].is_of_tokens}:
        grown = (each.delta for each in _stream_stages(outcome) if each.change != WITHIN_NOISE)
        if seconds := sum(grown):
            return _Slowdown(next(iter(parts)), seconds, min(parts.values()))
    assert outcome.base is not None
    own = (k for k in worse if outcome.metrics[k].unit == SECONDS and k not in COMMON)
    tails = (name for name in worse if case.metrics[name].fewest_calls)
    for name in ("latency", *tails, "throughput", *own, *worse):
        metric = case.metrics.get(name)
        if metric and name in worse and _is_of_a_calls_time(metric):
            seconds = outcome.base.figure(name if metric.unit == SECONDS else "latency") or 0
            return _Slowdown(name, seconds * worse[name], worse[name], _slow_share(metric, outcome))
    return None


def _is_of_a_calls_time(metric: Metric) -> bool:
    return metric.unit in (SECONDS, RATE) and not metric.includes_load


def _slow_share(metric: Metric, outcome: CaseComparison) -> float:
    """A tail has a few calls past it in as many as it needs. A mean hides how few have slowed."""
    if metric.fewest_calls:
        return _PAST_A_TAIL / metric.fewest_calls
    typical, whole = outcome.metrics.get("latency"), outcome.metrics[metric.name]
    is_rare = metric.needs_long_launch and typical and typical.worsening < whole.worsening / 2
    return _RARE if is_rare else 0


def _stream_stages(case: CaseComparison) -> list[Cause]:
    """Split the slowdown of a stream into prefill and decode, by the timed runs."""
    first = case.base.figure(FIRST_TOKEN.name) if case.base else None
    if case.base is None or first is None:
        return []
    rest = max(0, (case.base.figure("latency") or 0) - first)
    stages = []
    for name, metric, seconds in (("prefill", FIRST_TOKEN, first), ("decode", PER_TOKEN, rest)):
        if change := case.metrics.get(metric.name):
            has_grown = change.verdict == "regressed" or (change.low or 0) > 1
            stage = Cause(name=name, before=seconds, delta=seconds * change.worsening)
            stages.append(stage if has_grown else stage.model_copy(update={"change": WITHIN_NOISE}))
    return stages


def _profile(
    sides: dict[str, _Profiled], pairs: int | None, folder: Path | None, slowdown: _Slowdown
) -> int:
    """Let the sides take turns. Return how many pairs were kept, which `pairs` may fix.

    With a `folder` for the traces, stages are timed too.
    """
    with ExitStack() as stack:
        launches = [stack.enter_context(Launch(side.loader)) for side in sides.values()]
        load_together(launches)
        for launch in launches:
            if sys.platform == "linux" and launch.side.case.engine.options.get("threads") == 1:
                os.sched_setaffinity(launch.worker.process.pid, {max(os.sched_getaffinity(0))})
        sampler = Sampler([partial(_profiled_calls, each) for each in launches], [], calls=1)
        sampler.sample(AtLeast(_WARM_UP + (pairs or _FEWEST_PAIRS)))
        # The slow calls are to be enough for a median.
        share, needed = slowdown.slow_share, _SECONDS * _CLEAR_WORSENING / slowdown.worsening
        most = math.ceil(_FEWEST_PAIRS / share) if share else _MOST_PAIRS
        seconds = _MOST_SECONDS if share else min(_MOST_SECONDS, max(_SECONDS, needed))
        affordable = seconds * _FEWEST_PAIRS / sampler.seconds(sampler.rounds[-_FEWEST_PAIRS:])
        pairs = pairs or max(_FEWEST_PAIRS, min(most, int(affordable)))
        sampler.sample(AtLeast(_WARM_UP + pairs))
        profiles = on_each(launches, lambda each: each.worker.ask(Server.end_profile))
        for (name, side), profile in zip(sides.items(), profiles, strict=True):
            for row in profile.rows:
                rows = side.shares if row.get("is_a_share") else side.nodes
                rows.append(row | {"seconds": row["seconds"][_WARM_UP:]})
            side.paths = profile.paths
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                side.traces += [
                    str(shutil.move(f, folder / f"{name}-{Path(f).name}")) for f in profile.traces
                ]
        for _ in range(_STAGE_PAIRS if folder else 0):
            timed = on_each(launches, lambda each: each.worker.ask(Server.stages))
            for side, (stages, _) in zip(sides.values(), timed, strict=True):
                for stage, seconds in stages.items():
                    side.stages[stage].append(seconds)
    return pairs


def _profiled_calls(launch: Launch, _: int, count: int) -> list[Timing]:
    start = time.monotonic()
    with launch.awake():
        for _ in range(count):
            launch.worker.ask(Server.profile)
    return [Timing((time.monotonic() - start) / count)] * count
