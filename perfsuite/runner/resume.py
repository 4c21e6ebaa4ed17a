"""The cases that an interrupted run had finished, where they still count."""

from collections.abc import Iterable
from pathlib import Path

from perfsuite.errors import ResultsError
from perfsuite.locations import results_dir
from perfsuite.matrix.case import Case
from perfsuite.results.comparison import CaseComparison, Comparison
from perfsuite.results.read import Warn, read_run
from perfsuite.results.records import CaseResult, Provenance

_DECIDED = ("regressed", "improved", "unchanged", "wrong", "added")


def finished_results(
    root: Path, now: Provenance, cases: Iterable[Case], warn: Warn
) -> dict[str, CaseResult]:
    """Of the latest stored run, if it did not finish and was of this same code."""
    paths = sorted(results_dir(root).glob("*.json"), key=lambda path: path.stat().st_mtime_ns)
    try:
        run = read_run(paths[-1], warn) if paths else None
    except ResultsError as error:
        warn(f"{error}, so every case is measured")
        return {}
    if run is None or run.complete:
        warn("there is no interrupted run to resume, so every case is measured")
        return {}
    if (run.commit, run.changes) != (now.commit, now.changes):
        warn("the code has changed since the interrupted run, so every case is measured")
        return {}
    jobs = {case.id: case.fingerprint for case in cases}
    return {
        result.id: result.model_copy(
            update={
                "machine": result.machine or (run.machine if run.machine != now.machine else None)
            }
        )
        for result in run.cases
        if result.status in ("ok", "failed")
        and result.fingerprint == jobs.get(result.id)
        and set(result.metrics) - {"max_abs_error", "psnr", "ssim"}  # not merely checked
    }


def decided_cases(
    earlier: Comparison, now: Comparison, cases: Iterable[Case], warn: Warn
) -> list[CaseComparison]:
    if (earlier.base, earlier.head) != (now.base, now.head):
        warn("the sides have changed since the interrupted comparison, so every case is compared")
        return []
    jobs = {case.id: (case.fingerprint, case.settings.threshold) for case in cases}
    return [
        case
        for case in earlier.cases
        if case.verdict in _DECIDED
        and not case.open
        and case.head
        and (case.fingerprint, case.head.threshold) == jobs.get(case.id)
    ]
