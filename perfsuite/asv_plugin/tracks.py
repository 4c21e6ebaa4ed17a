"""The matrix's cases as asv benchmarks: one for each metric that is tracked."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from perfsuite.api.selection import load_matrix
from perfsuite.base.files import digest_value
from perfsuite.base.locations import MATRIX_NAME, find_matrix
from perfsuite.base.units import BYTES, JOULES, RATE, SECONDS
from perfsuite.errors import UsageError
from perfsuite.matrix.case import Case, Matrix
from perfsuite.matrix.metrics import COMMON
from perfsuite.matrix.select import select

VERDICT = "verdict"
# Set for asv's discovery process, under `asv continuous`.
COMPARING = "PERFSUITE_ASV_COMPARING"
# asv's rank test can never tell six samples from six, however far apart they are.
BLIND_SAMPLE_COUNT = 6

# In `asv continuous`, asv's own rule of 10% would fail changes in these that perfsuite passes.
_ONLY_IN_THE_VERDICT = ("startup", "cycle_startup", "cpu_time", "call_memory", "model_size")
_ASV_UNITS = {SECONDS: "seconds", BYTES: "bytes", JOULES: "joules"}


@dataclass(frozen=True)
class Track:
    case: Case
    metric: str  # or VERDICT

    @property
    def series(self) -> str:
        """To asv, lower is always better, so anything else is tracked as its inverse."""
        if self.metric == "throughput":
            return "seconds_per_item"
        return f"inverse_{self.metric}" if self._is_inverted else self.metric

    @property
    def unit(self) -> str:
        if self.metric == VERDICT:
            return VERDICT
        unit = self.case.metrics[self.metric].unit
        if self._is_inverted:
            unit = SECONDS if unit == RATE else f"1/{unit or 'unit'}"
        return _ASV_UNITS.get(unit, unit or "unit")

    @property
    def _is_inverted(self) -> bool:
        return self.metric != VERDICT and self.case.metrics[self.metric].better == "higher"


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
    tracks = (
        Track(case, metric)
        for case in cases
        for metric in (_compared(case) if comparing else _tracked(case))
    )
    return {f"{groups[track.case.id]}.track_{track.series}": track for track in tracks}


def _compared(case: Case) -> list[str]:
    return [*(name for name in case.gated if name not in _ONLY_IN_THE_VERDICT), VERDICT]


def _tracked(case: Case) -> list[str]:
    """Add its tails under load, and the metrics of its engine, its workload and the probes."""
    also = (*case.per_call_metrics, *_ONLY_IN_THE_VERDICT)
    own = (metric for name, metric in case.metrics.items() if name not in COMMON or name in also)
    return [*case.gated, *(metric.name for metric in own if metric.gate != "never")]


def _group_names(cases: Sequence[Case]) -> dict[str, str]:
    """asv gives `-` and `.` meanings of its own."""
    plain = {case.id: re.sub(r"\W", "_", case.id) for case in cases}
    uses = Counter(plain.values())
    return {
        case_id: name if uses[name] == 1 else f"{name}_{digest_value(case_id)[:6]}"
        for case_id, name in plain.items()
    }
