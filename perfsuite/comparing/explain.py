"""Profiles both sides of a regressed case, in workers of their own."""

import dataclasses
import os
import random
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from perfsuite.base.log import log
from perfsuite.base.units import SECONDS
from perfsuite.comparing.suspects import with_touched_lines
from perfsuite.errors import CaseError
from perfsuite.matrix.metrics import COMMON
from perfsuite.measuring.launch import Launch, load_together
from perfsuite.measuring.observations import Observations
from perfsuite.results.comparison import WITHIN_NOISE, CaseComparison, Cause, Explanation
from perfsuite.results.names import STREAM_PARTS
from perfsuite.verdict.causes import is_beyond_noise, more_telling, rank_causes, stream_stages
from perfsuite.verdict.node_changes import NodeChange, Row, node_changes, without_layer_numbers

_WARM_UP = 2
_FEWEST_PAIRS, _MOST_PAIRS, _SECONDS = 5, 20, 2.0  # in each launch
_MOST_LAUNCHES, _SECONDS_FOR_LAUNCHES = 3, 40.0
_STAGE_PAIRS = 5


def explain(
    outcome: CaseComparison, base: Observations, head: Observations, *, together: bool, traces: Path
) -> CaseComparison:
    """Adds `causes` and `explanation`. A failure here is a note, and changes no verdict."""
    found = _slowdown(outcome)
    if found is None:
        worse = [name for name, change in outcome.metrics.items() if change.verdict == "regressed"]
        note = f"not explained: a profile shows a typical call's time, and not {', '.join(worse)}"
        return outcome.model_copy(update={"notes": [*outcome.notes, note]})
    log.info(f"profiling {outcome.id}")
    try:
        with head.subject.lock.exclusive():
            launches = list(_launches(base, head, together, traces / outcome.id))
    except (CaseError, OSError) as error:
        return outcome.model_copy(update={"notes": [*outcome.notes, f"not explained: {error}"]})
    slowdown, worsening = found

    def ranked(view: Callable[[Sequence[Row]], Sequence[Row]]) -> list[Cause]:
        changes = [node_changes(view(old.nodes), view(new.nodes)) for old, new in launches]
        return rank_causes(changes, slowdown=slowdown, worsening=worsening)

    causes = ranked(list)
    if head.case.workload.streams:
        causes = more_telling(causes, ranked(without_layer_numbers))
    causes = [with_touched_lines(each, base.subject.side, head.subject.side) for each in causes]
    before, after = launches[0]
    stages = [_stage(name, before, after, worsening) for name in after.stages]
    stages += stream_stages(outcome)
    explanation = Explanation(
        slowdown=slowdown,
        unexplained=slowdown * max(0, 1 - sum(cause.share or 0 for cause in causes)),
        stages=sorted(stages, key=lambda stage: -stage.delta),
        traces=before.traces + after.traces,
    )
    return outcome.model_copy(update={"causes": causes, "explanation": explanation})


class _Profiled:
    def __init__(self, timed: Observations) -> None:
        self.observed = Observations(dataclasses.replace(timed.subject, profiling=True))
        self.observed.prepared = timed.prepared
        self.nodes: list[dict[str, Any]] = []
        self.stages: dict[str, list[float]] = defaultdict(list)
        self.traces: list[str] = []


def _launches(
    base: Observations, head: Observations, together: bool, folder: Path
) -> Iterator[tuple[_Profiled, _Profiled]]:
    """Several, where they are quick, as each process has a speed of its own."""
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
    """In seconds a call and as a fraction, by the timed runs. None if no time regressed."""
    parts = [change for name, change in outcome.metrics.items() if name in STREAM_PARTS]
    if worsenings := [change.worsening for change in parts if change.verdict == "regressed"]:
        grown = (each.delta for each in stream_stages(outcome) if each.change != WITHIN_NOISE)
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


def _profile(sides: dict[str, _Profiled], pairs: int | None, folder: Path | None) -> int:
    """The sides take turns. Returns how many pairs were kept, which `pairs` may fix.

    With a `folder` for the traces, stages are timed too.
    """
    with ExitStack() as stack:
        launches = {
            name: stack.enter_context(Launch(side.observed)) for name, side in sides.items()
        }
        load_together(launches.values())
        for launch in launches.values():
            if sys.platform == "linux" and launch.side.case.engine.options.get("threads") == 1:
                os.sched_setaffinity(launch.worker.process.pid, {max(os.sched_getaffinity(0))})
        count = _take_turns(launches, pairs)
        for name, reply in _ask_each(launches, "end_profile").items():
            side = sides[name]
            side.nodes = [row | {"seconds": row["seconds"][_WARM_UP:]} for row in reply["nodes"]]
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                files = map(Path, reply["files"])
                side.traces = [str(shutil.move(f, folder / f"{name}-{f.name}")) for f in files]
        for _ in range(_STAGE_PAIRS if folder else 0):
            for name, reply in _ask_each(launches, "stages").items():
                for stage, seconds in reply["seconds"].items():
                    sides[name].stages[stage].append(seconds)
    return count


def _take_turns(launches: dict[str, Launch], pairs: int | None) -> int:
    for _ in range(_WARM_UP):
        _ask_each(launches, "profile")
    count, deadline = 0, time.monotonic() + _SECONDS
    while count < (pairs or (_MOST_PAIRS if time.monotonic() < deadline else _FEWEST_PAIRS)):
        _ask_each(launches, "profile")
        count += 1
    return count


def _ask_each(launches: dict[str, Launch], op: str) -> dict[str, Any]:
    replies = {}
    for name in random.sample(list(launches), len(launches)):
        with launches[name].awake():
            replies[name] = launches[name].worker.request(op)
    return replies
