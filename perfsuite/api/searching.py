"""`bisect` and `rank`: comparisons of other things than two given commits."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from perfsuite.api.outcome import recorded
from perfsuite.api.selection import empty_selection
from perfsuite.comparing.request import Request, SideRequest
from perfsuite.environments.side import SideSetup
from perfsuite.host.host import Host
from perfsuite.investigating.bisect import Bisector
from perfsuite.investigating.ranking.jobs import contests
from perfsuite.investigating.ranking.ranking import Ranking
from perfsuite.matrix.case import Case, Matrix
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.check import Checker
from perfsuite.measuring.launcher import WorkerLauncher
from perfsuite.results.bisection import Bisection
from perfsuite.results.comparison import Comparison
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
    matrix: Matrix, cases: list[Case], *, by: str | None, json: Path | None, cache_dir: Path | None
) -> Comparison:
    if not cases:
        raise empty_selection(matrix)
    jobs, side = contests(cases, by), SideSetup.of(matrix)
    with closing(Host(cache_dir)) as host:
        ranking = Ranking(jobs, lambda case: CaseOnSide(case, side, host))
        return recorded(
            lambda: ranking.run(Checker(side, host).check, WorkerLauncher()),
            ranking.record,
            lambda record: write_json(json, record.model_dump()),
        )
