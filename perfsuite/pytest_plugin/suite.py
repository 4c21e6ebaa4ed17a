"""Measures cases for the tests of one process, and attaches the results to their reports."""

import contextlib
from collections.abc import Generator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from perfsuite.base.metrics import FIGURES
from perfsuite.environments.environment import Side
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case, Matrix
from perfsuite.measuring.check import Checker
from perfsuite.measuring.measure import measure
from perfsuite.measuring.provenance import collect_provenance
from perfsuite.measuring.resume import finished_results
from perfsuite.results.read import Warn
from perfsuite.results.records import CaseResult, Provenance

# The attribute of a test report that carries results. xdist sends it to the controller.
REPORT_ATTRIBUTE = "perfsuite_records"
# All three fixtures hang on this one. So a project's own `engine` or `case` is left alone.
PARAMETER = "_perfsuite_case"
_RESUMED = "perfsuite_resumed"


class Suite:
    def __init__(
        self, config: pytest.Config, matrix: Matrix, cases: Sequence[Case], cache_dir: Path
    ) -> None:
        self.cases = cases
        self.side = Side.of(matrix)
        self.host = Host(cache_dir, self._show_progress)
        self._config = config
        self._checker = Checker(self.side, self.host)
        self._results: dict[str, CaseResult] = {}
        self._records: list[dict[str, Any]] = []
        self._properties: list[tuple[str, Any]] = []

    def measure(self, case: Case) -> CaseResult:
        """Once for each case, however many tests ask."""
        if case.id not in self._results:
            self._results[case.id] = measure(case, self.side, self.host)
        return self._report(self._results[case.id])

    def resume(self, warn: Warn) -> None:
        """The controller reads the store, which a remote worker cannot see."""
        if received := getattr(self._config, "workerinput", None):
            finished = {name: CaseResult(**each) for name, each in received[_RESUMED].items()}
        else:
            finished = finished_results(self.side.root, self._provenance, self.cases, warn)
        self._results |= finished

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_RESUMED] = {
            name: each.model_dump() for name, each in self._results.items()
        }

    def check(self, case: Case) -> CaseResult:
        return self._report(self._checker.check(case))

    def _report(self, result: CaseResult) -> CaseResult:
        record = {"provenance": self._provenance.model_dump(), "case": result.model_dump()}
        self.attach(record, junit_properties(result))
        return result

    @cached_property
    def _provenance(self) -> Provenance:
        with self.host.lock.shared():
            return collect_provenance(self.side.root)

    def attach(self, record: dict[str, Any], properties: list[tuple[str, Any]]) -> None:
        """To the running test's report: a record for the recorder, and figures for JUnit."""
        self._records.append(record)
        self._properties += properties

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        item.user_properties.extend(self._properties)
        records, self._records, self._properties = self._records, [], []
        report = yield
        if records:
            setattr(report, REPORT_ATTRIBUTE, records)
        return report

    def _show_progress(self, text: str) -> None:
        plugins = self._config.pluginmanager
        terminal = plugins.get_plugin("terminalreporter")
        if terminal is None or hasattr(self._config, "workerinput"):
            return
        capture = plugins.get_plugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            terminal.write(f"({text}) ", flush=True)


SUITE = pytest.StashKey[Suite]()


def case_of(item: pytest.Item) -> Case | None:
    callspec = getattr(item, "callspec", None)
    case = callspec.params.get(PARAMETER) if callspec else None
    return case if isinstance(case, Case) else None


def junit_properties(result: CaseResult) -> list[tuple[str, Any]]:
    figures = {name: result.figure(*source) for name, source in FIGURES.items()}
    figures |= {name: result.figure(name) for name in result.metrics if name not in figures}
    return [(name, value) for name, value in figures.items() if value is not None]
