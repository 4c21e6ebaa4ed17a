"""Stores the results that test reports carry, and prints the closing table."""

import shutil
from pathlib import Path

import pytest

from perfsuite.errors import ResultsError
from perfsuite.pytest_plugin.suite import REPORT_ATTRIBUTE
from perfsuite.report.terminal import run_report
from perfsuite.results.records import CaseResult, Provenance
from perfsuite.results.store import RunWriter
from perfsuite.runner.recording import open_run


class Recorder:
    def __init__(self, root: Path, copy_to: Path | None) -> None:
        self._root = root
        self._copy_to = copy_to
        self._writer: RunWriter | None = None
        self._results: dict[str, CaseResult] = {}
        self._warnings: list[str] = []
        self._skipped_ours = False
        self._ran_any = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.skipped:
            self._skipped_ours |= "perf" in report.keywords or "correctness" in report.keywords
        elif report.when == "call":
            self._ran_any = True
        if records := getattr(report, REPORT_ATTRIBUTE, None):
            try:
                self._store(Provenance(**records["provenance"]), records["cases"])
            except ResultsError as error:
                pytest.exit(str(error), returncode=pytest.ExitCode.USAGE_ERROR)

    def _store(self, provenance: Provenance, cases: list[dict[str, object]]) -> None:
        self._writer = self._writer or open_run(
            self._root, provenance, copy_to=self._copy_to, warn=self._warnings.append
        )
        for result in map(CaseResult.model_validate, cases):
            earlier = self._results.get(result.id)
            # Two xdist workers may measure one case. A later pass must not hide a failure.
            if earlier is None or (earlier.status == "ok" and result.status != "ok"):
                self._results[result.id] = result
                self._writer.add(result)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._writer:
            ended = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
            self._writer.finish(complete=ended and not (session.shouldstop or session.shouldfail))
        if exitstatus == pytest.ExitCode.OK and self._skipped_ours and not self._ran_any:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
            self._warnings.append("every test was skipped, and measuring nothing is not a pass")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not (self._writer or self._warnings):
            return
        terminalreporter.section("perfsuite")
        if self._writer:
            width = shutil.get_terminal_size().columns
            terminalreporter.line(run_report(self._results.values(), width=width))
            terminalreporter.line(f"Results: {self._writer.path}")
        for warning in self._warnings:
            terminalreporter.line(f"warning: {warning}", yellow=True)
