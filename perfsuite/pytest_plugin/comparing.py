"""`--perf-compare`: `case.measure()` compares the working tree with a ref."""

import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from perfsuite.api.chosen_cases import CaseGate
from perfsuite.api.comparing import Side
from perfsuite.base.text import printable
from perfsuite.matrix.case import Case, Matrix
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
    def __init__(self, config: pytest.Config, matrix: Matrix, cases: Sequence[Case]) -> None:
        super().__init__(config, matrix, cases)
        option = config.getoption
        self._gate = CaseGate(
            matrix,
            Side(option("perf_compare")),
            Side(),
            tags=option("perf_tag"),
            everything=option("perf_all"),
            explain=option("perf_explain"),
            skip_untouched=option("perf_skip_untouched"),
            cache_dir=option("perf_cache_dir"),
        )
        config.add_cleanup(self._gate.close)
        self._parts: dict[str, Comparison] = {}

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # Every xdist worker collects all the tests, so the false-alarm rate covers the whole run.
        cases = filter(None, map(case_of, session.items))
        self._gate.chosen = list({case.id: case for case in cases}.values())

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
            pasted = paste_section([outcome], [each.id for each in self.bench.matrix.cases])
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
