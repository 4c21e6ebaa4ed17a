"""Opens the store for a run. The command line and pytest record the same way."""

from pathlib import Path

from perfsuite.base.locations import results_dir
from perfsuite.matrix.case import Matrix
from perfsuite.matrix.waivers import as_stored
from perfsuite.measuring.provenance import platform_caveat
from perfsuite.results.read import Warn
from perfsuite.results.records import MatrixFacts, Provenance
from perfsuite.results.store import RunWriter, recover


def open_run(
    matrix: Matrix, provenance: Provenance, *, copy_to: Path | None, warn: Warn
) -> RunWriter:
    if caveat := platform_caveat():
        warn(caveat)
    folder = results_dir(matrix.root)
    recover(folder, warn)
    described = provenance.model_copy(update={"matrix": matrix_facts(matrix)})
    return RunWriter(folder, described, copy_to=copy_to)


def matrix_facts(matrix: Matrix) -> MatrixFacts:
    cases = {case.id: sorted(case.tags) for case in matrix.cases}
    return MatrixFacts(cases=cases, waivers=as_stored(matrix.waivers))
