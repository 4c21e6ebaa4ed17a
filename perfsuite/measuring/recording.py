"""Opens the store for a run. The command line and pytest record the same way."""

from collections.abc import Iterable
from pathlib import Path

from perfsuite.base.locations import results_dir
from perfsuite.base.log import log
from perfsuite.host.machine import platform_caveat
from perfsuite.matrix.case import Matrix
from perfsuite.matrix.waivers import as_stored
from perfsuite.results.records import CaseResult, MatrixFacts, Provenance
from perfsuite.results.store import RunWriter


def open_run(
    matrix: Matrix, provenance: Provenance, copy_to: Path | None, kept: Iterable[CaseResult]
) -> RunWriter:
    if caveat := platform_caveat():
        log.warning("%s", caveat)
    described = provenance.model_copy(update={"matrix": matrix_facts(matrix)})
    return RunWriter(results_dir(matrix.root), described, copy_to=copy_to, kept=kept)


def matrix_facts(matrix: Matrix) -> MatrixFacts:
    cases = {case.id: sorted(case.tags) for case in matrix.cases}
    return MatrixFacts(cases=cases, waivers=as_stored(matrix.waivers))
