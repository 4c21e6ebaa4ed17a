"""`run` and `check`: the working tree by itself."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path

from perfsuite.api.outcome import recorded
from perfsuite.api.selection import AnyPath, Words, as_path, empty_selection, selected
from perfsuite.base.log import log
from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError
from perfsuite.host.host import Host
from perfsuite.investigating.output_causes import explain_outputs
from perfsuite.matrix.case import Case, Matrix
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.check import Checker
from perfsuite.measuring.launcher import measure
from perfsuite.measuring.launching.loader import Loader
from perfsuite.measuring.observations import Observations
from perfsuite.measuring.provenance import collect_provenance
from perfsuite.measuring.proxies import EngineProxy
from perfsuite.measuring.recording import open_run
from perfsuite.measuring.resume import claim_copy, finished_results
from perfsuite.measuring.shards import take_shard
from perfsuite.report.causes import node_text
from perfsuite.report.terminal import progress_line
from perfsuite.results.names import FIRST_WRONG
from perfsuite.results.outputs import guard_outputs
from perfsuite.results.records import CaseResult, Provenance, Run


def run(
    matrix: Matrix | AnyPath | None = None,
    *,
    k: str = "",
    tags: Words = (),
    all_cases: bool = False,
    shard: tuple[int, int] | None = None,
    durations: AnyPath | None = None,
    resume: bool = False,
    json: AnyPath | None = None,
    cache_dir: AnyPath | None = None,
) -> Run:
    """Measure the selected cases, check their budgets, and store the results."""
    loaded, cases = selected(matrix, k, tags, all_cases)
    with closing(Bench(loaded, as_path(cache_dir))) as bench:
        return bench.each(bench.measure, cases, shard, as_path(durations), as_path(json), resume)


def check(
    matrix: Matrix | AnyPath | None = None,
    *,
    k: str = "",
    tags: Words = (),
    all_cases: bool = False,
    shard: tuple[int, int] | None = None,
    durations: AnyPath | None = None,
    explain: bool = False,
    json: AnyPath | None = None,
    cache_dir: AnyPath | None = None,
) -> Run:
    """Compare each selected case's outputs with its reference engine's, and store the results."""
    loaded, cases = selected(matrix, k, tags, all_cases)
    with closing(Bench(loaded, as_path(cache_dir))) as bench:
        outcome_of = bench.explained_check if explain else bench.check
        return bench.each(outcome_of, cases, shard, as_path(durations), as_path(json), False)


class Bench:
    """A matrix's cases, one at a time. pytest asks for each as its test comes."""

    def __init__(self, matrix: Matrix, cache_dir: Path | None) -> None:
        self.matrix = matrix
        self._side, self._host = SideSetup.of(matrix), Host(cache_dir)
        self.check = Checker(self._side, self._host).check
        self.close = self._host.close

    def measure(self, case: Case) -> CaseResult:
        return measure(CaseOnSide(case, self._side, self._host))

    def explained_check(self, case: Case) -> CaseResult:
        result = self.check(case)
        if FIRST_WRONG not in result.details or case.is_reference:
            return result
        subjects = (CaseOnSide(each, self._side, self._host) for each in (case.as_reference, case))
        expected, actual = (Loader(Observations(each)) for each in subjects)
        try:
            (cause,) = explain_outputs(expected, actual, result.details[FIRST_WRONG])
        except CaseError as error:
            return result.model_copy(update={"notes": [*result.notes, f"not explained: {error}"]})
        note, details = (
            f"the outputs first part at {node_text(cause)}",
            {"cause": cause.model_dump()},
        )
        return result.model_copy(
            update={"notes": [*result.notes, note], "details": result.details | details}
        )

    def engine(self, case: Case) -> EngineProxy:
        return EngineProxy(case, self._side, self._host)

    @cached_property
    def provenance(self) -> Provenance:
        with self._host.lock.shared():
            return collect_provenance(self.matrix.root, self._host.cache_dir)

    def finished(self, cases: Sequence[Case]) -> dict[str, CaseResult]:
        """Return the results that an interrupted run already has for these cases."""
        return finished_results(self.matrix.root, self.provenance, cases)

    def each(
        self,
        outcome_of: Callable[[Case], CaseResult],
        cases: Sequence[Case],
        shard: tuple[int, int] | None,
        durations: Path | None,
        copy_to: Path | None,
        resume: bool,
    ) -> Run:
        guard_outputs({"json": copy_to}, [self.matrix.path, durations])
        claim_copy(copy_to, resume=resume)
        if not cases:
            raise empty_selection(self.matrix)
        cases, part = take_shard(cases, shard, durations)
        kept = self.finished(cases) if resume else {}
        provenance = self.provenance.model_copy(update={"shard": part})
        writer = open_run(self.matrix, provenance, copy_to, kept.values())

        def work() -> None:
            for number, case in enumerate(cases, 1):
                log.info("[%d/%d] %s", number, len(cases), case.id)
                log.info("  %s", progress_line(kept.get(case.id) or writer.add(outcome_of(case))))

        return recorded(work, writer.record, writer.finish)
