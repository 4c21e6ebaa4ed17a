"""The cases that an interrupted run had finished, where they still count."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from perfsuite.base.locations import results_dir
from perfsuite.base.log import log
from perfsuite.errors import ResultsError
from perfsuite.matrix.case import Case
from perfsuite.results.comparison import CaseComparison, Comparison
from perfsuite.results.read import read_any, read_run
from perfsuite.results.records import CaseResult, Provenance, Run
from perfsuite.results.store import claim_output
from perfsuite.verdict.agreement import METRICS

_DECIDED = ("regressed", "improved", "unchanged", "wrong", "accepted", "added", "untouched")


def interrupted(path: Path | None) -> Run | Comparison | None:
    """Read the file's run or comparison, if it is one that did not finish."""
    try:
        found = read_any(path) if path and path.is_file() else None
    except ResultsError as error:
        log.warning("%s, so nothing is taken from it", error)
        return None
    return found if isinstance(found, Run | Comparison) and not found.complete else None


def claim_copy(path: Path | None, *, resume: bool) -> None:
    """Claim the output file, but keep an interrupted run's until the resumed one has its cases."""
    if not (resume and interrupted(path)):
        claim_output(path)


def finished_results(root: Path, now: Provenance, cases: Iterable[Case]) -> dict[str, CaseResult]:
    """Return the latest stored run's results, if it did not finish and was of this same code."""
    paths = sorted(results_dir(root).glob("*.json"), key=lambda path: path.stat().st_mtime_ns)
    try:
        run = read_run(paths[-1]) if paths else None
    except ResultsError as error:
        log.warning("%s, so every case is measured", error)
        return {}
    if run is None or run.complete:
        log.warning("there is no interrupted run to resume, so every case is measured")
        return {}
    if (run.commit, run.changes) != (now.commit, now.changes):
        log.warning("the code has changed since the interrupted run, so every case is measured")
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
        and set(result.metrics) - METRICS.keys()  # not merely checked
    }


def decided_cases(
    earlier: Comparison, now: Comparison, bases: Mapping[str, str]
) -> list[CaseComparison]:
    """Return the earlier verdicts that still stand. `bases` has each case's `basis`, by id."""
    if (earlier.base, earlier.head) != (now.base, now.head):
        log.warning(
            "the sides have changed since the interrupted comparison, so every case is compared"
        )
        return []
    decided = [c for c in earlier.cases if c.verdict in _DECIDED and not c.open and c.id in bases]
    same_rate = earlier.false_alarm_rate == now.false_alarm_rate
    kept = [case for case in decided if same_rate and case.basis == bases[case.id]]
    if len(kept) < len(decided):
        log.warning("cases that were judged on other metrics or limits are compared again")
    return kept
