"""What asv is told when it asks for a benchmark's value at a commit."""

import contextlib
import math
import shutil
import sys
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from perfsuite.api.chosen_cases import CaseGate, Commit
from perfsuite.api.comparing import Side
from perfsuite.asv_plugin.tracks import BLIND_SAMPLE_COUNT, VERDICT, Track
from perfsuite.base.log import listening
from perfsuite.errors import CaseError
from perfsuite.matrix.case import Matrix
from perfsuite.report.changes import leading_metric
from perfsuite.report.comparison import comparison_report
from perfsuite.results.comparison import CaseComparison
from perfsuite.results.migrate import as_first_meant
from perfsuite.results.records import CaseResult
from perfsuite.verdict.exit_codes import case_exit_code
from perfsuite.verdict.waivers import cost_of

_NOT_APPLICABLE = math.nan  # asv shows n/a, and passes
_FAILED_OTHERWISE = 999.0  # a wrong output or a broken budget, which has no size


def _with_progress() -> AbstractContextManager[None]:
    def say(text: str) -> None:
        with contextlib.suppress(OSError):
            print(f"\n  {text}", end="", file=sys.stderr, flush=True)

    return listening(say)


class History:
    """For `asv run` and `asv find`: a round is one launch, which serves all of a case's metrics."""

    def __init__(self, matrix: Matrix, side: Side) -> None:
        """`side` has asv's interpreter, requirements and variables."""
        self._matrix, self._side = matrix, side
        self._commit: Commit | None = None
        self._rounds: dict[str, tuple[CaseResult, set[str]]] = {}

    def answer(self, track: Track, commit: str | None) -> Any:
        case, side = track.case, replace(self._side, ref=commit or ".")
        with _with_progress():
            if self._commit is None or self._commit.ref != side.ref:
                self.close()
                self._commit = Commit(self._matrix, side)
            if case.id not in self._rounds or track.metric in self._rounds[case.id][1]:
                fewest = BLIND_SAMPLE_COUNT + 1
                self._rounds[case.id] = self._commit.launch(case, min_samples=fewest), set()
        result, served = self._rounds[case.id]
        served.add(track.metric)
        self._commit.require(case, result)
        return _samples(result, track.metric)

    def close(self) -> None:
        if self._commit:
            self._commit.close()
        self._commit, self._rounds = None, {}


class Gate:
    """For `asv continuous`: one paired comparison gives both commits' samples, and the verdict."""

    def __init__(self, gate: CaseGate, head: str) -> None:
        self._head = head
        with _with_progress(), contextlib.closing(gate):
            self._comparison, self._outcomes, self._errors = gate.compare_all()

    def answer(self, track: Track, commit: str | None) -> Any:
        outcome = self._outcomes.get(track.case.id)
        if commit != self._head:
            base = outcome.base if outcome else None
            return 1.0 if track.metric == VERDICT else _samples(base, track.metric)
        if outcome and outcome.verdict == "error":
            raise CaseError(f"{outcome.id}: {outcome.reason}")
        if self._errors:
            raise CaseError(self._errors[0])
        if outcome is None:
            return _NOT_APPLICABLE
        if track.metric != VERDICT:
            # asv would fail an accepted cost by its own rule.
            hidden = cost_of(track.metric) in {cost_of(each.metric) for each in outcome.accepted}
            return _samples(None if hidden else outcome.head, track.metric)
        return _verdict_as_a_ratio(outcome)

    def close(self) -> None:
        width = shutil.get_terminal_size().columns
        print(f"\nperfsuite: {comparison_report(self._comparison, width=width)}")


def _verdict_as_a_ratio(outcome: CaseComparison) -> float:
    """So that asv's table shows 1.14 for a call that takes 14% longer."""
    leading = leading_metric(outcome)
    ratio = round(1 + leading[1].worsening, 4) if leading else 1.0
    if case_exit_code(outcome, strict=False):
        is_slower = leading and leading[1].fails and ratio > 1 and outcome.verdict != "wrong"
        return ratio if is_slower else _FAILED_OTHERWISE
    passes = {"improved": min(ratio, 1.0), "unchanged": 1.0, "accepted": 1.0}
    return passes.get(outcome.verdict, _NOT_APPLICABLE)


def _samples(result: CaseResult | None, name: str) -> Any:
    if result is None or name not in result.metrics:
        return _NOT_APPLICABLE
    # asv's history would take the peak of a whole launch for a step up from its earlier figures.
    metric = result.metrics[as_first_meant(name, result.metrics)]
    values = [max(value, metric.floor or 0) for launch in metric.samples for value in launch]
    if len(values) == BLIND_SAMPLE_COUNT:
        del values[0]
    if metric.better == "higher":
        values = [1 / value for value in values]
    return {"samples": values, "number": 1}
