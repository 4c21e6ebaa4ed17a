"""Profiles both sides of a regressed case, in workers of their own."""

import dataclasses
import os
import random
import shutil
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from perfsuite.base.log import log
from perfsuite.base.units import SECONDS
from perfsuite.errors import CaseError
from perfsuite.matrix.metrics import COMMON
from perfsuite.measuring.launch import Launch, load_together
from perfsuite.measuring.observations import Observations
from perfsuite.results.comparison import CaseComparison, Cause, Explanation
from perfsuite.verdict.causes import rank_causes

_WARM_UP = 2
_FEWEST_PAIRS, _MOST_PAIRS, _SECONDS = 5, 40, 6.0
_STAGE_PAIRS = 5
_MOST_CAUSES = 10
_SMALLEST_SHARE = 0.02


def explain(
    outcome: CaseComparison, base: Observations, head: Observations, *, together: bool, traces: Path
) -> CaseComparison:
    """Adds `causes` and `explanation`. A failure here is a note, and changes no verdict."""
    slowdown = _slowdown(outcome)
    if slowdown is None:
        return outcome
    log.info(f"profiling {outcome.id}")
    sides = {"base": _Profiled(base), "head": _Profiled(head)}
    try:
        with head.subject.lock.exclusive():
            pairs = None
            for group in [list(sides)] if together else [["head"], ["base"]]:
                pairs = _profile({name: sides[name] for name in group}, pairs, traces / outcome.id)
    except (CaseError, OSError) as error:
        return outcome.model_copy(update={"notes": [*outcome.notes, f"not explained: {error}"]})
    before, after = sides.values()
    ranked = rank_causes(before.nodes, after.nodes)
    grown = [cause for cause in ranked[:_MOST_CAUSES] if cause.delta / slowdown >= _SMALLEST_SHARE]
    removed = [cause for cause in ranked[-_MOST_CAUSES:] if cause.change == "removed"]
    causes = [each.model_copy(update={"share": each.delta / slowdown}) for each in grown + removed]
    stages = [
        Cause(name=name, delta=median(seconds) - median(before.stages.get(name, [0])))
        for name, seconds in after.stages.items()
    ]
    explanation = Explanation(
        slowdown=slowdown,
        unexplained=max(0, slowdown - sum(cause.delta for cause in causes)),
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


def _slowdown(outcome: CaseComparison) -> float | None:
    """In seconds a call, by the timed runs. None if no time regressed."""
    own = (k for k, change in outcome.metrics.items() if change.unit == SECONDS and k not in COMMON)
    for name in ("latency", "throughput", *own):
        if name in outcome.metrics and outcome.metrics[name].verdict == "regressed":
            assert outcome.base is not None
            ratio, is_rate = outcome.metrics[name].ratio, name == "throughput"
            seconds = outcome.base.figure("latency" if is_rate else name) or 0
            return seconds * ((1 / ratio if is_rate else ratio) - 1) or None
    return None


def _profile(sides: dict[str, _Profiled], pairs: int | None, folder: Path) -> int:
    """The sides take turns. Returns how many pairs were kept, which `pairs` may fix."""
    with ExitStack() as stack:
        launches = {
            name: stack.enter_context(Launch(side.observed)) for name, side in sides.items()
        }
        load_together(launches.values())
        for launch in launches.values():
            if sys.platform == "linux" and launch.side.case.engine.options.get("threads") == 1:
                os.sched_setaffinity(launch.worker.process.pid, {max(os.sched_getaffinity(0))})
        count = _take_turns(launches, pairs)
        folder.mkdir(parents=True, exist_ok=True)
        for name, reply in _ask_each(launches, "end_profile").items():
            side = sides[name]
            side.nodes = [row | {"seconds": row["seconds"][_WARM_UP:]} for row in reply["nodes"]]
            for file in map(Path, reply["files"]):
                side.traces.append(str(shutil.move(file, folder / f"{name}-{file.name}")))
        for _ in range(_STAGE_PAIRS):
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
