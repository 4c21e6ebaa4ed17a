"""Checks that calls which overlap give the outputs of single calls."""

import math
import time
from collections.abc import Container, Sequence
from functools import partial
from pathlib import Path

from perfsuite.matrix.case import Case
from perfsuite.measuring.launching.launch import Launch, on_each
from perfsuite.verdict.outputs import Limits, first_difference, varying
from perfsuite.verdict.quality import Pair, judge_outputs
from perfsuite.worker.drivers.load import OverlappingCalls
from perfsuite.worker.messages import LoadPlan
from perfsuite.worker.outputs import read_spool

_MOST_INPUTS, _MOST_CALLS = 8, 128  # in a volley
_CALLERS_AT_A_RATE = 4
# If both sides had the same race, one alone would show it this often once in a thousand times.
_CONVINCING = 10
_FOR_A_DOUBT = 0.1  # of a case's `compare_time`


def check_overlaps(launches: Sequence[Launch], plan: LoadPlan) -> None:
    """Give each side a volley of calls, and more while only the last side's outputs differ."""
    *others, head = (each.side for each in launches)
    if not head.case.engine.traits.gives_outputs:
        return
    deadline = time.monotonic() + _FOR_A_DOUBT * head.case.settings.compare_time
    on_each(launches, partial(_volley, plan=plan))
    while others and not others[0].races and 0 < len(head.races) < _CONVINCING:
        if time.monotonic() > deadline:
            break
        on_each(launches, partial(_volley, plan=plan))


def _volley(launch: Launch, plan: LoadPlan) -> None:
    case, inputs = launch.side.case, min(_MOST_INPUTS, launch.facts["inputs"] or 1)
    callers = min(plan.callers, _CALLERS_AT_A_RATE) if plan.rate else plan.callers
    calls = max(inputs, 2 * callers, min(_MOST_CALLS, math.ceil(plan.calls / 2)))
    alone, together = (launch.worker.process.scratch / name for name in ("alone", "together"))
    launch.worker.ask(OverlappingCalls.volley, str(alone), inputs, inputs, 1)
    launch.worker.ask(OverlappingCalls.volley, str(together), inputs, calls, callers)
    if not _difference(case, alone, together):
        return
    again = alone.with_name("again")
    launch.worker.ask(OverlappingCalls.volley, str(again), inputs, inputs, 1)
    left_out = _varying(case, alone, again) if case.workload.has_varying_outputs else set()
    problem = _difference(case, alone, together, left_out)
    # If even single calls do not repeat, nothing can be blamed on the overlap.
    if problem and not _difference(case, alone, again, left_out):
        launch.side.races.append(f"when calls overlap, {problem}")


def _varying(case: Case, alone: Path, again: Path) -> set[str]:
    first, tolerance = dict(read_spool(alone)), case.settings.tolerance
    limits = Limits(tolerance.rtol, tolerance.atol)
    return {name for key, each in read_spool(again) for name in varying(first[key], each, limits)}


def _difference(case: Case, alone: Path, later: Path, left_out: Container[str] = ()) -> str | None:
    expected, tolerance = dict(read_spool(alone)), case.settings.tolerance
    # A score lets outputs differ freely, so only their form can be held to anything.
    is_repeatable = case.repeatable and not tolerance.score
    return judge_outputs(
        (
            Pair("", expected[name], outputs).without(left_out)
            for name, outputs in read_spool(later)
        ),
        tolerance,
        partial(first_difference, limits=Limits(tolerance.rtol, tolerance.atol, is_repeatable)),
        repeatable=is_repeatable,
        scores={},
        precisions=[case.engine.traits.precision] * 2,
    ).problem
