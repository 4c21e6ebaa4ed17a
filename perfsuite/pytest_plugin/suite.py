"""Measures cases for the tests of one process, and attaches the results to their reports."""

import contextlib
from collections.abc import Generator
from functools import cached_property
from typing import Any

import pytest

from perfsuite.api.running import Bench
from perfsuite.api.selection import listed
from perfsuite.base.log import listening
from perfsuite.matrix.case import Case, Matrix
from perfsuite.matrix.select import select
from perfsuite.results.names import STATISTICS
from perfsuite.results.records import CaseResult
from perfsuite.verdict.budgets import figure_of

# The attribute of a test report that carries results. xdist sends it to the controller.
REPORT_ATTRIBUTE = "perfsuite_records"
# All three fixtures hang on this one. So a project's own `engine` or `case` is left alone.
PARAMETER = "_perfsuite_case"
_RESUMED = "perfsuite_resumed"


class Suite:
    def __init__(self, config: pytest.Config, matrix: Matrix | None) -> None:
        self._tags, self._everything = map(config.getoption, ("perf_tag", "perf_all"))
        self._read, self.matrix_path = matrix, matrix.path if matrix else None
        # Listing a family's members runs the project's code, so that waits until a test needs them.
        self.unlisted = (
            select(matrix, tags=self._tags, everything=self._everything) if matrix else []
        )
        self.warnings: list[str] = []
        self._config = config
        self._results: dict[str, CaseResult] = {}
        self._records: list[dict[str, Any]] = []
        self._properties: list[tuple[str, Any]] = []

    @cached_property
    def matrix(self) -> Matrix:
        assert self._read is not None
        return listed(self._read, {case.id for case in self.unlisted})

    @cached_property
    def cases(self) -> list[Case]:
        return select(self.matrix, tags=self._tags, everything=self._everything)

    @cached_property
    def bench(self) -> Bench:
        bench = Bench(self.matrix, self._config.getoption("perf_cache_dir"))
        self._config.add_cleanup(bench.close)
        return bench

    def measure(self, case: Case) -> CaseResult:
        """Once for each case, however many tests ask."""
        if case.id not in self._results:
            self._results[case.id] = self.bench.measure(case)
        return self._report(self._results[case.id])

    def resume(self) -> list[CaseResult]:
        """The controller reads the store, which a remote worker cannot see."""
        if received := getattr(self._config, "workerinput", None):
            self._results = {name: CaseResult(**each) for name, each in received[_RESUMED].items()}
        else:
            with self.listening():
                self._results = self.bench.finished(self.cases)
        return list(self._results.values())

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_RESUMED] = {
            name: each.model_dump() for name, each in self._results.items()
        }

    def check(self, case: Case) -> CaseResult:
        return self._report(self.bench.check(case))

    def listening(self) -> contextlib.AbstractContextManager[None]:
        return listening(self._show_progress, self.warnings.append)

    def _report(self, result: CaseResult) -> CaseResult:
        record = {"provenance": self.bench.provenance.model_dump(), "case": result.model_dump()}
        self.attach(record, junit_properties(result))
        return result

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
    sampled = [k for k, v in result.metrics.items() if k == "latency" or len(v.samples[0]) > 1]
    names = [*result.metrics, *(f"{name}_{each}" for name in sampled for each in STATISTICS)]
    return [(name, figure_of(result.metrics, name)) for name in names]
