"""`bisect` and `rank`: comparisons of other things than two given commits."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from perfsuite.api.outcome import recorded
from perfsuite.api.selection import empty_selection
from perfsuite.base.log import log
from perfsuite.comparing.request import Request, SideRequest
from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError
from perfsuite.host.host import Host
from perfsuite.investigating import ranking
from perfsuite.investigating.bisect import Bisector
from perfsuite.matrix.case import Case, Matrix
from perfsuite.results.bisection import Bisection
from perfsuite.results.comparison import CaseComparison, Comparison
from perfsuite.results.store import write_json


def bisect(
    matrix: Matrix,
    cases: list[Case],
    good: str,
    bad: str,
    *,
    build: str | None,
    threshold: float | None,
    gate: Sequence[str],
    cache_dir: Path | None,
) -> Bisection:
    if not cases:
        raise empty_selection(matrix)
    request = Request(
        base=SideRequest(good, build=build),
        head=SideRequest(bad, build=build),
        matrix=matrix.path,
        cache_dir=cache_dir,
        threshold=threshold,
        also_gate=gate,
    )
    return Bisector(matrix, request).run(cases)


def rank(
    matrix: Matrix, selected: list[Case], *, json: Path | None, cache_dir: Path | None
) -> Comparison:
    if not selected:
        raise empty_selection(matrix)
    cases = [case for case in selected if case.engine != case.reference]
    if not cases:
        raise CaseError("every selected case is its own reference. Give its block a second engine.")
    outcomes: dict[str, CaseComparison] = {}

    def work() -> None:
        with closing(Host(cache_dir)) as host:
            for outcome in ranking.rank(cases, SideSetup.of(matrix), host):
                outcomes[outcome.id] = outcome
                log.info("[%d/%d] %s", len(outcomes), len(cases), outcome.id)

    def record(complete: bool) -> Comparison:
        in_order = [outcomes[case.id] for case in cases if case.id in outcomes]
        return Comparison(cases=in_order, complete=complete)

    return recorded(work, record, lambda record: write_json(json, record.model_dump()))
