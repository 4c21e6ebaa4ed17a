"""What asv is told when it asks for a benchmark's value at a commit."""

import dataclasses
import math
import shutil
import sys
from collections.abc import Collection
from typing import Any

from perfsuite.asv_plugin.tracks import BLIND_SAMPLE_COUNT, VERDICT, Track
from perfsuite.base.locations import cache_dir
from perfsuite.base.metrics import more_is_better
from perfsuite.comparing.alone import Alone
from perfsuite.comparing.contender import Contender, Source
from perfsuite.comparing.request import Request, SideRequest
from perfsuite.comparing.scheduler import Scheduler
from perfsuite.environments.checkouts import WORKING_TREE, Checkouts
from perfsuite.environments.environment import Overrides
from perfsuite.errors import CaseError
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case, Matrix
from perfsuite.report.comparison import comparison_report
from perfsuite.results.records import CaseResult
from perfsuite.verdict.exit_codes import case_exit_code
from perfsuite.verdict.waivers import cost_of

_NOT_APPLICABLE = math.nan  # asv shows n/a, and passes


def _new_host() -> Host:
    return Host(cache_dir(), lambda text: print(f"\n  {text}", end="", file=sys.stderr, flush=True))


class History:
    """For `asv run` and `asv find`: a round is one launch, which serves all of a case's metrics."""

    def __init__(self, matrix: Matrix, overrides: Overrides | None = None) -> None:
        self._matrix = matrix
        self._overrides = overrides or Overrides()
        self._host = _new_host()
        self._checkouts = Checkouts(matrix.path, self._host)
        self._ref: str | None = None
        self._alone: Alone
        self._known_ids: Collection[str] = ()
        self._rounds: dict[str, tuple[CaseResult, set[str]]] = {}

    def answer(self, track: Track, commit: str | None) -> Any:
        self._check_out(commit or WORKING_TREE)
        case = track.case
        if case.id not in self._rounds or track.metric in self._rounds[case.id][1]:
            self._rounds[case.id] = self._alone.measure(_one_round(case)), set()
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
        source, working = Source.read(self._checkouts.tree(ref)), self._checkouts.tree(WORKING_TREE)
        contender = Contender(source, self._matrix, working, own_harness=False)
        wanted = SideRequest(ref, self._overrides)
        self._alone = Alone(contender, wanted, self._checkouts, self._host)
        # A commit whose matrix lacks a case may well lack what it names.
        self._known_ids = contender.own_cases
        self._ref = ref


class Gate:
    """For `asv continuous`: one paired comparison gives both commits' samples, and the verdict."""

    def __init__(self, matrix: Matrix, cases: list[Case], request: Request, factor: float) -> None:
        self._head = request.head.ref
        self._step = max(2.0, 2 * factor)  # so that asv takes it for a change
        host = _new_host()
        self._checkouts = Checkouts(matrix.path, host)
        live = Scheduler(request, self._checkouts, host, matrix)
        heirs = live.narrow(cases)
        list(live.run(live.cases, live.plan(live.cases)))
        self._comparison = live.record(complete=True)
        by_id = {case.id: case for case in self._comparison.cases}
        self._outcomes = {name: by_id[case.id] for name, case in heirs.items()}
        # HEAD may have cases for which the working tree gives asv no benchmark.
        told = {case.id for case in heirs.values()}
        untold = [case for case in self._comparison.cases if case.id not in told]
        self._errors = self._comparison.errors + [
            f"{case.id}: {case.verdict}: {case.reason}"
            for case in untold
            if case_exit_code(case, strict=False)
        ]
        if {case.verdict for case in self._comparison.cases} <= {"removed", "skipped"}:
            self._errors.append("every case was skipped, and measuring nothing is not a pass")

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
        if case_exit_code(outcome, strict=False):
            return self._step
        passes = {"improved": 1 / self._step, "unchanged": 1.0, "accepted": 1.0}
        return passes.get(outcome.verdict, _NOT_APPLICABLE)

    def close(self) -> None:
        width = shutil.get_terminal_size().columns
        print(f"\nperfsuite: {comparison_report(self._comparison, width=width)}")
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
