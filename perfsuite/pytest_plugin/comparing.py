"""`--perf-compare`: `case.measure()`, or a test of the project's own, is compared with a ref."""

import shutil
import warnings
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from perfsuite.api.chosen_cases import CaseGate
from perfsuite.api.comparing import Side
from perfsuite.base.locations import MATRIX_NAME
from perfsuite.base.text import printable
from perfsuite.errors import UsageError
from perfsuite.matrix.case import Case, Matrix
from perfsuite.pytest_plugin.fixtures import MatrixCase
from perfsuite.pytest_plugin.own_tests import ComparedTest, as_cases, is_timed
from perfsuite.pytest_plugin.recorder import Recorder
from perfsuite.pytest_plugin.suite import Suite, case_of, junit_properties
from perfsuite.report.accepting import paste_section
from perfsuite.report.causes import cause_lines
from perfsuite.report.comparison import comparison_report, repeat_command
from perfsuite.report.repeating import REPEAT
from perfsuite.results.comparison import Comparison
from perfsuite.results.records import CaseResult
from perfsuite.results.store import ComparisonWriter
from perfsuite.verdict.exit_codes import case_exit_code
from perfsuite.verdict.whole import joined, judge_whole


class ComparingSuite(Suite):
    def __init__(self, config: pytest.Config, matrix: Matrix | None) -> None:
        super().__init__(config, matrix)
        self._parts: dict[str, Comparison] = {}
        if matrix:
            self._open_gate(self.matrix, tags=self._tags, everything=self._everything)

    def _open_gate(self, matrix: Matrix, **selection: Any) -> None:
        option = self._config.getoption
        self._compared = matrix
        self._gate = CaseGate(
            matrix,
            Side(option("perf_compare")),
            Side(),
            explain=option("perf_explain"),
            skip_untouched=option("perf_skip_untouched"),
            cache_dir=option("perf_cache_dir"),
            **selection,
        )
        self._config.add_cleanup(self._gate.close)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        """Choose the cases: the matrix's, or if no test asks for one, the project's own tests."""
        yield
        # Every xdist worker collects all the tests, so the false-alarm rate covers the whole run.
        chosen = list({case.id: case for case in filter(None, map(case_of, items))}.values())
        if not chosen and (tests := list(filter(is_timed, items))):
            try:
                matrix, chosen = as_cases(self._config, tests)
                self._open_gate(matrix)
            except UsageError as error:
                raise pytest.UsageError(str(error)) from None
            cases = dict(zip(tests, chosen, strict=True))
            items[:] = [self._stand_in(e, cases[e]) if e in cases else e for e in items]
        if chosen:
            self._gate.chosen = chosen
        elif self.matrix_path is None:
            raise pytest.UsageError(
                f"--perf-compare has nothing to compare: there is no {MATRIX_NAME}, "
                "and no selected test uses `benchmark` or is marked `perf`"
            )

    def _stand_in(self, test: pytest.Item, case: Case) -> pytest.Item:
        def run() -> None:
            with self.listening():
                MatrixCase(case, self).measure()

        assert test.parent is not None
        return ComparedTest.from_parent(test.parent, test=test, run=run)

    def measure(self, case: Case) -> CaseResult:
        __tracebackhide__ = True
        if case.id not in self._parts:
            self._parts[case.id] = self._gate.compare(case)
        outcome = self._parts[case.id].cases[0]
        if outcome.verdict == "untouched":
            self.attach(self._parts[case.id].model_dump(), [("verdict", outcome.verdict)])
            pytest.skip(printable(f"{case.id}: untouched, as the change cannot reach it"))
        assert outcome.head is not None
        ratios = [(f"{name}_ratio", change.ratio) for name, change in outcome.metrics.items()]
        self.attach(
            self._parts[case.id].model_dump(),
            [("verdict", outcome.verdict), *ratios, *junit_properties(outcome.head)],
        )
        strict = self._config.getoption("perf_strict")
        summary = ": ".join(filter(None, [case.id, outcome.verdict, outcome.reason]))
        if case_exit_code(outcome, strict=strict):
            lines = [*outcome.broken_budgets, *cause_lines(outcome)]
            ids = [each.id for each in self._compared.cases]
            pasted = paste_section([outcome], ids) if self._compared.is_a_file else ""
            again = repeat_command(self._parts[case.id])
            lines += [pasted, again and f"{REPEAT} {again}"]
            pytest.fail(printable("\n".join(filter(None, [summary, *lines]))), pytrace=False)
        if outcome.verdict == "inconclusive":
            warnings.warn(pytest.PytestWarning(summary), stacklevel=3)
        return outcome.head


class ComparisonRecorder(Recorder):
    def __init__(self, copy_to: Path | None, warnings: list[str]) -> None:
        super().__init__(warnings)
        self._copy_to = copy_to
        self._comparison: Comparison | None = None
        self._writer: ComparisonWriter | None = None

    def is_to_measure(self, report: pytest.TestReport) -> bool:
        return True  # a comparison was asked for, however the tests are marked

    def store(self, record: dict[str, Any]) -> None:
        if "case" in record:
            return  # of `case.check()`, whose test says all there is to say
        part = Comparison.model_validate(record)
        self._ran_any |= part.cases[0].verdict == "untouched"  # That counts as compared.
        self._comparison = whole = joined(self._comparison or part, part)
        if self._writer is None:
            self._writer = ComparisonWriter(self._copy_to, whole)
        else:
            kept = [case for case in whole.cases if case.id == part.cases[0].id]
            self._writer.add(whole.model_copy(update={"cases": kept}))

    def finish(self, *, complete: bool) -> None:
        if self._comparison and self._writer:
            whole = self._comparison.model_copy(update={"complete": complete})
            self._comparison = judge_whole(whole)
            self._has_failed = bool(self._comparison.errors)
            self._writer.finish(self._comparison)
        elif self._ran_any:
            self._has_failed = True
            self.warnings.append(
                "--perf-compare compared nothing, which is not a pass: "
                "no test called case.measure()"
            )

    def summary(self) -> str | None:
        width = shutil.get_terminal_size().columns
        return comparison_report(self._comparison, width=width) if self._comparison else None
