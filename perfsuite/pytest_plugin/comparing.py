"""`--perf-compare`: `case.measure()` compares the working tree with a ref."""

import shutil
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from perfsuite.comparing.request import Request, SideRequest
from perfsuite.comparing.scheduler import Scheduler
from perfsuite.environments.checkouts import WORKING_TREE, Checkouts
from perfsuite.matrix.case import Case, Matrix
from perfsuite.pytest_plugin.recorder import Recorder
from perfsuite.pytest_plugin.suite import Suite, case_of, junit_properties
from perfsuite.report.accepting import paste_section
from perfsuite.report.causes import cause_lines
from perfsuite.report.comparison import comparison_report
from perfsuite.results.comparison import CaseComparison, Comparison
from perfsuite.results.records import CaseResult
from perfsuite.results.store import write_json
from perfsuite.verdict.exit_codes import case_exit_code
from perfsuite.verdict.whole import judge_whole


class ComparingSuite(Suite):
    def __init__(
        self, config: pytest.Config, matrix: Matrix, cases: Sequence[Case], cache_dir: Path
    ) -> None:
        super().__init__(config, matrix, cases, cache_dir)
        self._matrix = matrix
        self._request = Request(
            base=SideRequest(config.getoption("perf_compare")),
            head=SideRequest(WORKING_TREE),
            tags=config.getoption("perf_tag"),
            everything=config.getoption("perf_all"),
            explain=config.getoption("perf_explain"),
        )
        self._checkouts = Checkouts(matrix.path, self.host)
        self._checkouts.resolve(self._request.base.ref)
        config.add_cleanup(self._checkouts.close)
        self._outcomes: dict[str, CaseComparison] = {}
        self._collected = list(cases)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # Every xdist worker collects all the tests, so the false-alarm rate covers the whole run.
        cases = filter(None, map(case_of, session.items))
        self._collected = list({case.id: case for case in cases}.values())

    def measure(self, case: Case) -> CaseResult:
        __tracebackhide__ = True
        if case.id not in self._outcomes:
            (self._outcomes[case.id],) = self._live.run([case], self._live.plan(self._collected))
        outcome = self._outcomes[case.id]
        assert outcome.head is not None
        ratios = [(f"{name}_ratio", change.ratio) for name, change in outcome.metrics.items()]
        self.attach(
            self._live.record(complete=False, outcomes=[outcome]).model_dump(),
            [("verdict", outcome.verdict), *ratios, *junit_properties(outcome.head)],
        )
        strict = self._config.getoption("perf_strict")
        summary = ": ".join(filter(None, [case.id, outcome.verdict, outcome.reason]))
        if case_exit_code(outcome, strict=strict):
            lines = [*outcome.broken_budgets, *cause_lines(outcome)]
            pasted = paste_section([outcome], [each.id for each in self._matrix.cases])
            pytest.fail("\n".join(filter(None, [summary, *lines, pasted])), pytrace=False)
        if outcome.verdict == "inconclusive":
            warnings.warn(pytest.PytestWarning(summary), stacklevel=3)
        return outcome.head

    @cached_property
    def _live(self) -> Scheduler:
        live = Scheduler(self._request, self._checkouts, self.host, self._matrix)
        live.narrow(self._collected)
        return live


class ComparisonRecorder(Recorder):
    def __init__(self, copy_to: Path | None) -> None:
        super().__init__()
        self._copy_to = copy_to
        self._comparison: Comparison | None = None

    def store(self, record: dict[str, Any]) -> None:
        if "case" in record:
            return  # of `case.check()`, whose test says all there is to say
        part = Comparison.model_validate(record)
        whole = self._comparison or part
        # Two xdist workers may compare one case. A later pass must not hide a failure.
        cases = {case.id: case for case in whole.cases}
        for case in part.cases:
            if case.id not in cases or case_exit_code(case, strict=False):
                cases[case.id] = case
        merged = {
            "cases": list(cases.values()),
            "warnings": list(dict.fromkeys([*whole.warnings, *part.warnings])),
            "packages": whole.packages + [p for p in part.packages if p not in whole.packages],
        }
        self._comparison = whole.model_copy(update=merged)

    def finish(self, *, complete: bool) -> None:
        if self._comparison:
            whole = self._comparison.model_copy(update={"complete": complete})
            self._comparison = judge_whole(whole)
            self._has_failed = bool(self._comparison.errors)
            write_json(self._copy_to, self._comparison.model_dump())

    def summary(self) -> str | None:
        width = shutil.get_terminal_size().columns
        return comparison_report(self._comparison, width=width) if self._comparison else None
