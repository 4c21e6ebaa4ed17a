"""The functions that asv discovers, one for each track."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from perfsuite.asv_plugin.tracks import BLIND_SAMPLE_COUNT, COMPARING, Track, matrix_near, tracks_of
from perfsuite.matrix.case import Matrix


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
        from perfsuite.api.comparing import Side
        from perfsuite.asv_plugin.answers import History

        with closing(History(matrix, Side())) as history:
            return history.answer(track, os.environ.get("ASV_COMMIT"))

    case = track.case
    launches = case.settings.launches
    vars(measure).update(
        benchmark_name=name,
        pretty_name=f"{case.id}: {track.series}",
        pretty_source=f"# {track.metric} of the case {case.id}, in {matrix.path.name}",
        version=case.fingerprint,  # so that editing a case resets its history alone
        unit=track.unit,
        rounds=1 if comparing else launches + (launches == BLIND_SAMPLE_COUNT),
        timeout=10 * case.settings.timeout,  # the worker's own limit comes first
    )
    return measure
