"""Measures cases for the tests of one process, and attaches the results to their reports."""

import contextlib
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from perfsuite.matrix.case import Case, Matrix
from perfsuite.metrics import FIGURES
from perfsuite.results.records import CaseResult, Provenance
from perfsuite.runner.environment import Side
from perfsuite.runner.measure import measure
from perfsuite.runner.provenance import collect_provenance
from perfsuite.runner.rig import Rig

# The attribute of a test report that carries results. xdist sends it to the controller.
REPORT_ATTRIBUTE = "perfsuite_records"


class Suite:
    def __init__(
        self, config: pytest.Config, matrix: Matrix, cases: Sequence[Case], cache_dir: Path
    ) -> None:
        self.cases = cases
        self.side = Side.of(matrix)
        self.rig = Rig(cache_dir, self._show_progress)
        self._config = config
        self._provenance: Provenance | None = None
        self._results: dict[str, CaseResult] = {}
        self._unreported: list[CaseResult] = []

    def measure(self, case: Case) -> CaseResult:
        """Once for each case, however many tests ask."""
        if self._provenance is None:
            with self.rig.lock.shared():
                self._provenance = collect_provenance(self.side.root)
        if case.id not in self._results:
            self._results[case.id] = measure(case, self.side, self.rig)
        self._unreported.append(self._results[case.id])
        return self._results[case.id]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        results, self._unreported = self._unreported, []
        for result in results:
            item.user_properties.extend(_junit_properties(result))
        report = yield
        if results and self._provenance:
            records = {
                "provenance": self._provenance.model_dump(),
                "cases": [result.model_dump() for result in results],
            }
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


def _junit_properties(result: CaseResult) -> list[tuple[str, Any]]:
    figures = {name: result.figure(*source) for name, source in FIGURES.items()}
    return [(name, value) for name, value in figures.items() if value is not None]
