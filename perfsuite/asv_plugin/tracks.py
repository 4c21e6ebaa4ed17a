"""The matrix's cases as asv benchmarks: one for each gated metric."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite.base.files import digest_value
from perfsuite.base.locations import MATRIX_NAME, find_matrix
from perfsuite.base.metrics import BYTES, JOULES, RATE, TRANSFER_TIMES, UNITS
from perfsuite.errors import UsageError
from perfsuite.matrix.case import Case, Matrix
from perfsuite.matrix.load import load_matrix
from perfsuite.matrix.select import select

VERDICT = "verdict"
# Set for asv's discovery process, under `asv continuous`.
COMPARING = "PERFSUITE_ASV_COMPARING"
# asv's rank test can never tell six samples from six, however far apart they are.
BLIND_SAMPLE_COUNT = 6

_ASV_UNITS = {BYTES: "bytes", JOULES: "joules"}


@dataclass(frozen=True)
class Track:
    case: Case
    metric: str  # or VERDICT


def matrix_near(path: Path) -> Matrix:
    found = find_matrix(path.absolute())
    if found is None:
        raise UsageError(f"there is no {MATRIX_NAME} in {path} or above it. Run `perfsuite init`.")
    return load_matrix(found)


def chosen_tags() -> list[str]:
    """They select as `--tag` does."""
    return os.environ.get("PERFSUITE_TAGS", "").replace(",", " ").split()


def tracks_of(matrix: Matrix, *, comparing: bool) -> dict[str, Track]:
    """By asv's name for each."""
    cases = select(matrix, tags=chosen_tags())
    groups = _group_names(matrix.cases)
    return {
        f"{groups[case.id]}.track_{_series_name(metric)}": Track(case, metric)
        for case in cases
        for metric in [*case.gated, *([VERDICT] if comparing else _only_tracked(case))]
    }


def _only_tracked(case: Case) -> list[str]:
    return [name for name in TRANSFER_TIMES if case.engine.traits.gives(name)]


def benchmarks(file: str) -> dict[str, Callable[[], Any]]:
    """The benchmark functions for the matrix nearest to `file`, to put in its globals."""
    matrix = matrix_near(Path(file).parent)
    comparing = COMPARING in os.environ
    tracks = tracks_of(matrix, comparing=comparing)
    return {
        f"track_{number}": _function(name, track, matrix, comparing)
        for number, (name, track) in enumerate(tracks.items())
    }


def _function(name: str, track: Track, matrix: Matrix, comparing: bool) -> Callable[[], Any]:
    def measure() -> Any:
        # Reached only where asv starts a process of its own, as with `-E existing`.
        from perfsuite.asv_plugin.answers import History

        with closing(History(matrix)) as history:
            return history.answer(track, os.environ.get("ASV_COMMIT"))

    case, unit = track.case, UNITS.get(track.metric)
    launches = case.settings.launches
    vars(measure).update(
        benchmark_name=name,
        pretty_name=f"{case.id}: {_series_name(track.metric)}",
        pretty_source=f"# {track.metric} of the case {case.id}, in {matrix.path.name}",
        version=case.fingerprint,  # so that editing a case resets its history alone
        unit=_ASV_UNITS.get(unit, "seconds") if unit else VERDICT,
        rounds=1 if comparing else launches + (launches == BLIND_SAMPLE_COUNT),
        timeout=10 * case.settings.timeout,  # the worker's own limit comes first
    )
    return measure


def _series_name(metric: str) -> str:
    """To asv, lower is always better, so a rate is tracked as its inverse."""
    return "seconds_per_item" if UNITS.get(metric) == RATE else metric


def _group_names(cases: Sequence[Case]) -> dict[str, str]:
    """asv gives `-` and `.` meanings of its own."""
    plain = {case.id: re.sub(r"\W", "_", case.id) for case in cases}
    uses = Counter(plain.values())
    return {
        case_id: name if uses[name] == 1 else f"{name}_{digest_value(case_id)[:6]}"
        for case_id, name in plain.items()
    }
