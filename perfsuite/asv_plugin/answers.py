"""What asv is told when it asks for a benchmark's value at a commit."""

import dataclasses
import math
import shutil
import sys
from collections.abc import Collection
from typing import Any

from perfsuite.asv_plugin.tracks import BLIND_SAMPLE_COUNT, VERDICT, Track
from perfsuite.errors import CaseError, MatrixError
from perfsuite.locations import cache_dir
from perfsuite.matrix.case import Case, Matrix
from perfsuite.metrics import more_is_better
from perfsuite.report.comparison import comparison_report
from perfsuite.results.records import CaseResult
from perfsuite.runner.compare.checkouts import WORKING_TREE, Checkouts
from perfsuite.runner.compare.live import LiveComparison
from perfsuite.runner.compare.request import Request
from perfsuite.runner.environment import Overrides, Side
from perfsuite.runner.measure import measure
from perfsuite.runner.rig import Rig
from perfsuite.verdict.cases import has_run
from perfsuite.verdict.exit_codes import ExitCode, compare_exit_code

_NOT_APPLICABLE = math.nan  # asv shows n/a, and passes


def _new_rig() -> Rig:
    return Rig(cache_dir(), lambda text: print(f"\n  {text}", end="", file=sys.stderr, flush=True))


class History:
    """For `asv run` and `asv find`: a round is one launch, which serves all of a case's metrics."""

    def __init__(self, matrix: Matrix, overrides: Overrides | None = None) -> None:
        self._matrix = matrix
        self._overrides = overrides or Overrides()
        self._rig = _new_rig()
        self._checkouts = Checkouts(matrix.path, self._rig)
        self._ref: str | None = None
        self._side: Side
        self._known_ids: Collection[str] = ()
        self._rounds: dict[str, tuple[CaseResult, set[str]]] = {}

    def answer(self, track: Track, commit: str | None) -> Any:
        self._check_out(commit or WORKING_TREE)
        case = track.case
        if case.id not in self._rounds or track.metric in self._rounds[case.id][1]:
            self._rounds[case.id] = measure(_one_round(case), self._side, self._rig), set()
        result, served = self._rounds[case.id]
        served.add(track.metric)
        if result.status == "error" and case.id in self._known_ids:
            raise CaseError(f"{case.id}: {result.reason}")
        return _samples(result, track.metric)

    def close(self) -> None:
        self._checkouts.close()

    def _check_out(self, ref: str) -> None:
        if ref == self._ref:
            return
        self._checkouts.close()
        self._rounds.clear()
        tree = self._checkouts.tree(ref)
        build = self._matrix.defaults.build
        self._side = self._checkouts.side(tree, self._matrix, self._overrides, build)
        try:
            self._known_ids = {case.id for case in tree.read_matrix().cases}
        except MatrixError:
            self._known_ids = ()  # a commit from before the matrix may well lack what it names
        self._ref = ref


class Gate:
    """For `asv continuous`: one paired comparison gives both commits' samples, and the verdict."""

    def __init__(self, matrix: Matrix, cases: list[Case], request: Request, factor: float) -> None:
        self._head = request.head.ref
        self._step = max(2.0, 2 * factor)  # so that asv takes it for a change
        rig = _new_rig()
        self._checkouts = Checkouts(matrix.path, rig)
        self._live = LiveComparison(request, self._checkouts, rig, matrix)
        self._outcomes = {each.id: each for each in self._live.run(cases, self._live.plan(cases))}

    def answer(self, track: Track, commit: str | None) -> Any:
        outcome = self._outcomes[track.case.id]
        if commit != self._head:
            return 1.0 if track.metric == VERDICT else _samples(outcome.base, track.metric)
        if outcome.verdict == "error":
            raise CaseError(f"{outcome.id}: {outcome.reason}")
        if not any(has_run(each.head) for each in self._outcomes.values()):
            raise CaseError("every case was skipped, and measuring nothing is not a pass")
        if track.metric != VERDICT:
            return _samples(outcome.head, track.metric)
        if compare_exit_code([outcome], strict=False) == ExitCode.FAILED:
            return self._step
        return {"improved": 1 / self._step, "unchanged": 1.0}.get(outcome.verdict, _NOT_APPLICABLE)

    def close(self) -> None:
        width = shutil.get_terminal_size().columns
        print(f"\nperfsuite: {comparison_report(self._live.record(complete=True), width=width)}")
        self._checkouts.close()


def _one_round(case: Case) -> Case:
    fewest = max(case.settings.min_samples, BLIND_SAMPLE_COUNT + 1)
    settings = dataclasses.replace(case.settings, launches=1, min_samples=fewest)
    return dataclasses.replace(case, settings=settings)


def _samples(result: CaseResult | None, name: str) -> Any:
    if result is None or name not in result.metrics:
        return _NOT_APPLICABLE
    metric = result.metrics[name]
    values = [value for launch in metric.samples for value in launch]
    if len(values) == BLIND_SAMPLE_COUNT:
        del values[0]
    if more_is_better(metric.unit):
        values = [1 / value for value in values]
    return {"samples": values, "number": 1}
