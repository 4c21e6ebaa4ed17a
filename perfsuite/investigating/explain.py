"""Profiles both sides of a regressed case, in workers of their own."""

import dataclasses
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
from typing import Any

from perfsuite.base.log import log
from perfsuite.base.units import SECONDS
from perfsuite.errors import CaseError
from perfsuite.investigating.suspects import with_touched_lines
from perfsuite.matrix.metrics import COMMON
from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.measuring.launching.launch import Launch, load_together, on_each
from perfsuite.measuring.launching.loader import Loader
from perfsuite.measuring.observations import Observations
from perfsuite.results.comparison import WITHIN_NOISE, CaseComparison, Cause, Explanation
from perfsuite.verdict.causes import is_beyond_noise, more_telling, rank_causes
from perfsuite.verdict.node_changes import NodeChange, Row, node_changes, without_layer_numbers
from perfsuite.verdict.stopping import AtLeast
from perfsuite.worker.drivers.each_call import FIRST_TOKEN, PER_TOKEN
from perfsuite.worker.messages import Timing
from perfsuite.worker.server import Server

_WARM_UP = 2
_FEWEST_PAIRS, _MOST_PAIRS, _SECONDS = 5, 20, 2.0  # in each launch
_MOST_LAUNCHES, _SECONDS_FOR_LAUNCHES = 3, 40.0
_STAGE_PAIRS = 5


def explain(
    outcome: CaseComparison, base: Loader, head: Loader, *, together: bool, traces: Path
) -> CaseComparison:
    """Add `causes` and `explanation`. A failure here is a note, and changes no verdict."""
    found = _slowdown(outcome)
    if found is None:
        worse = [name for name, change in outcome.metrics.items() if change.verdict == "regressed"]
        note = f"not explained: a profile shows a typical call's time, and not {', '.join(worse)}"
        return outcome.model_copy(update={"notes": [*outcome.notes, note]})
    log.info(f"profiling {outcome.id}")
    try:
        with head.side.subject.lock.exclusive():
            launches = list(_launches(base, head, together, traces / outcome.id))
    except (CaseError, OSError) as error:
        return outcome.model_copy(update={"notes": [*outcome.notes, f"not explained: {error}"]})
    slowdown, worsening = found

    def ranked(view: Callable[[Sequence[Row]], Sequence[Row]]) -> list[Cause]:
        changes = [node_changes(view(old.nodes), view(new.nodes)) for old, new in launches]
        return rank_causes(changes, slowdown=slowdown, worsening=worsening)

    causes = ranked(list)
    if head.side.case.workload.streams:
        causes = more_telling(causes, ranked(without_layer_numbers))
    causes = [
        with_touched_lines(each, base.side.subject.setup, head.side.subject.setup)
        for each in causes
    ]
    before, after = launches[0]
    stages = [_stage(name, before, after, worsening) for name in after.stages]
    stages += _stream_stages(outcome)
    explanation = Explanation(
        slowdown=slowdown,
        unexplained=slowdown * max(0, 1 - sum(cause.share or 0 for cause in causes)),
        stages=sorted(stages, key=lambda stage: -stage.delta),
        traces=before.traces + after.traces,
    )
    return outcome.model_copy(update={"causes": causes, "explanation": explanation})


class _Profiled:
    """What one launch's profile shows of a side."""

    def __init__(self, timed: Loader) -> None:
        subject = dataclasses.replace(timed.side.subject, profiling=True)
        self.loader = Loader(Observations(subject), timed.prepared)
        self.nodes: list[dict[str, Any]] = []
        self.stages: dict[str, list[float]] = defaultdict(list)
        self.traces: list[str] = []


def _launches(
    base: Loader, head: Loader, together: bool, folder: Path
) -> Iterator[tuple[_Profiled, _Profiled]]:
    """Make several where they are quick, as each process has a speed of its own."""
    start = time.monotonic()
    for count in range(1, _MOST_LAUNCHES + 1):
        sides, pairs = {"base": _Profiled(base), "head": _Profiled(head)}, None
        for group in [list(sides)] if together else [["head"], ["base"]]:
            pairs = _profile({k: sides[k] for k in group}, pairs, folder if count == 1 else None)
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


def _slowdown(outcome: CaseComparison) -> tuple[float, float] | None:
    """Give it in seconds a call and as a share, by the timed runs. None if no time regressed."""
    parts = [outcome.metrics[m.name] for m in (FIRST_TOKEN, PER_TOKEN) if m.name in outcome.metrics]
    if worsenings := [change.worsening for change in parts if change.verdict == "regressed"]:
        grown = (each.delta for each in _stream_stages(outcome) if each.change != WITHIN_NOISE)
        if seconds := sum(grown):
            return seconds, min(worsenings)
    own = (k for k, change in outcome.metrics.items() if change.unit == SECONDS and k not in COMMON)
    for name in ("latency", "throughput", *own):
        if name in outcome.metrics and outcome.metrics[name].verdict == "regressed":
            assert outcome.base is not None
            worsening = outcome.metrics[name].worsening
            seconds = outcome.base.figure("latency" if name == "throughput" else name) or 0
            return (seconds * worsening, worsening) if seconds * worsening > 0 else None
    return None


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


def _profile(sides: dict[str, _Profiled], pairs: int | None, folder: Path | None) -> int:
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
        affordable = _SECONDS / sampler.seconds(sampler.rounds[-1:])
        pairs = pairs or max(_FEWEST_PAIRS, min(_MOST_PAIRS, int(affordable)))
        sampler.sample(AtLeast(_WARM_UP + pairs))
        profiles = on_each(launches, lambda each: each.worker.ask(Server.end_profile))
        for (name, side), (rows, traces) in zip(sides.items(), profiles, strict=True):
            side.nodes += [row | {"seconds": row["seconds"][_WARM_UP:]} for row in rows]
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                side.traces += [
                    str(shutil.move(f, folder / f"{name}-{Path(f).name}")) for f in traces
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
