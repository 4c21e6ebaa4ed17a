"""Stores the records that test reports carry, and prints the closing table."""

import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import pytest

from perfsuite.base.log import listening
from perfsuite.errors import ResultsError
from perfsuite.measuring.recording import open_run
from perfsuite.pytest_plugin.suite import REPORT_ATTRIBUTE, Suite
from perfsuite.report.terminal import run_report
from perfsuite.results.records import CaseResult, Provenance
from perfsuite.results.store import RunWriter


class Recorder(ABC):
    def __init__(self, warnings: list[str]) -> None:
        self.warnings = warnings
        self._has_skipped = False  # a test that was to measure
        self._ran_any = False
        self._lost_a_worker = False
        self._has_failed = False  # as a whole, whatever each test has said

    @abstractmethod
    def store(self, record: dict[str, Any]) -> None: ...

    @abstractmethod
    def finish(self, *, complete: bool) -> None: ...

    @abstractmethod
    def summary(self) -> str | None: ...

    def is_to_measure(self, report: pytest.TestReport) -> bool:
        return "perf" in report.keywords or "correctness" in report.keywords

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.skipped:
            self._has_skipped |= self.is_to_measure(report)
        elif report.when == "call":
            self._ran_any = True
        for record in getattr(report, REPORT_ATTRIBUTE, ()):
            try:
                with listening(self.warnings.append, self.warnings.append):
                    self.store(record)
            except ResultsError as error:
                pytest.exit(str(error), returncode=pytest.ExitCode.USAGE_ERROR)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:
            self._lost_a_worker = True
            self.warnings.append(
                f"the xdist worker {node.gateway.id} was lost, so the run is not whole"
            )

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        ended = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        cut_short = session.shouldstop or session.shouldfail or self._lost_a_worker
        try:
            self.finish(complete=ended and not cut_short)
        except ResultsError as error:
            self.warnings.append(str(error))
            if exitstatus == pytest.ExitCode.OK and not self._has_failed:
                session.exitstatus = pytest.ExitCode.USAGE_ERROR
        if exitstatus == pytest.ExitCode.OK and self._has_failed:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if exitstatus == pytest.ExitCode.OK and self._has_skipped and not self._ran_any:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
            self.warnings.append("every test was skipped, and measuring nothing is not a pass")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        summary = self.summary()
        if summary or self.warnings:
            terminalreporter.section("perfsuite")
        if summary:
            terminalreporter.line(summary)
        for warning in self.warnings:
            terminalreporter.line(f"warning: {warning}", yellow=True)


class RunRecorder(Recorder):
    def __init__(self, suite: Suite, copy_to: Path | None, kept: list[CaseResult]) -> None:
        super().__init__(suite.warnings)
        self._kept = kept
        self._suite = suite
        self._copy_to = copy_to
        self._writer: RunWriter | None = None

    def store(self, record: dict[str, Any]) -> None:
        origin = Provenance(**record["provenance"])
        if self._writer is None:
            self._writer = open_run(self._suite.matrix, origin, self._copy_to, self._kept)
        result, run = CaseResult.model_validate(record["case"]), self._writer.provenance
        if origin.machine != run.machine:
            result = result.model_copy(update={"machine": result.machine or origin.machine})
        if origin.commit != run.commit:
            note = f"its worker had another commit than the run's: {origin.commit}"
            result = result.model_copy(update={"notes": [*result.notes, note]})
        if earlier := self._writer.cases.get(result.id):
            result = earlier.joined_with(result)
        self._writer.add(result)

    def finish(self, *, complete: bool) -> None:
        if self._writer:
            self._writer.finish(self._writer.record(complete))

    def summary(self) -> str | None:
        if self._writer is None:
            return None
        report = run_report(self._writer.cases.values(), width=shutil.get_terminal_size().columns)
        return f"{report}\nResults: {self._writer.path}"
