"""How one case is judged, beyond what HEAD's definition of it says."""

from collections.abc import Sequence
from dataclasses import dataclass

from perfsuite.matrix.case import Case
from perfsuite.results.records import StoredWaiver


@dataclass(frozen=True)
class Terms:
    waivers: Sequence[StoredWaiver] = ()
    # The base's own definition, where HEAD has loosened its limits, and which of them.
    stricter: Case | None = None
    loosened: Sequence[str] = ()
    on_trial: bool = False  # the base's matrix lacks the case, so it need not run there
    checks_outputs: bool = True
