"""Comparisons and measurements for pytest and asv, which choose the cases themselves."""

import dataclasses
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from perfsuite.api.comparing import Side, side_request
from perfsuite.api.live import LiveComparison
from perfsuite.comparing.request import Request
from perfsuite.comparing.setup.alone import Alone
from perfsuite.environments.checkouts import Checkouts
from perfsuite.errors import CaseError
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case, Matrix
from perfsuite.results.comparison import CaseComparison, Comparison
from perfsuite.results.records import CaseResult
from perfsuite.verdict.exit_codes import case_exit_code, measured_nothing


class CaseGate:
    """Compares cases of the working tree's matrix. It checks out nothing until it is asked."""

    def __init__(self, matrix: Matrix, base: Side, head: Side, **asked: Any) -> None:
        """Resolve the base's ref. `asked` holds the other fields of the `Request`."""
        old, new = side_request(base, "base"), side_request(head, "head")
        given = None if matrix.is_a_file else matrix
        self._request = Request(base=old, head=new, matrix=matrix.path, given=given, **asked)
        self._matrix = matrix
        self._stack = ExitStack()
        self.close = self._stack.close
        self._checkouts = self._stack.enter_context(self._request.checkouts())
        self._checkouts.resolve(self._request.base.ref)
        self.chosen: Sequence[Case] = ()  # all that will be asked for, which share one error budget
        self._heirs: dict[str, Case] = {}

    def compare(self, case: Case) -> Comparison:
        """Compare one case, and return a partial record that starts with it."""
        return self._live.record(False, list(self._live.run([case])))

    def compare_all(self) -> tuple[Comparison, dict[str, CaseComparison], list[str]]:
        """Return the whole record, each chosen case's outcome, and any other failures."""
        list(self._live.run(self._live.cases))
        whole = self._live.record(True)
        by_id = {case.id: case for case in whole.cases}
        outcomes = {name: by_id[case.id] for name, case in self._heirs.items()}
        # HEAD may have cases that the working tree lacks.
        shown = {outcome.id for outcome in outcomes.values()}
        errors = whole.errors + [
            f"{case.id}: {case.verdict}: {case.reason}"
            for case in whole.cases
            if case.id not in shown and case_exit_code(case, strict=False)
        ]
        if measured_nothing(whole):
            errors.append("every case was skipped, and measuring nothing is not a pass")
        return whole, outcomes, errors

    @cached_property
    def _live(self) -> LiveComparison:
        live = LiveComparison(self._request, self._checkouts, self._matrix)
        self._heirs = live.narrow(self.chosen)
        return live


class Commit:
    """Measures the working tree's cases at one commit, a launch at a time."""

    def __init__(self, matrix: Matrix, side: Side) -> None:
        self.ref = side.ref
        self._host = Host()
        self._alone = Alone(side_request(side, "head"), Checkouts(matrix.path, self._host), matrix)

    def launch(self, case: Case, *, min_samples: int) -> CaseResult:
        fewest = max(case.settings.min_samples, min_samples)
        settings = dataclasses.replace(case.settings, launches=1, min_samples=fewest)
        return self._alone.measure(dataclasses.replace(case, settings=settings))

    def require(self, case: Case, result: CaseResult) -> None:
        """Raise for an error, unless the commit lacks the case, and so perhaps its files."""
        if result.status == "error" and self._alone.defines(case):
            raise CaseError(f"{case.id}: {result.reason}")

    def close(self) -> None:
        self._host.close()
