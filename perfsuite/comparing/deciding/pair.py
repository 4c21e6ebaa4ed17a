"""What setting up hands to deciding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from perfsuite.matrix.case import Case
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.results.records import StoredWaiver


@dataclass(frozen=True)
class Terms:
    """How one case is judged, beyond what HEAD's definition of it says."""

    waivers: Sequence[StoredWaiver] = ()
    # Where HEAD has loosened its limits, these are the base's own definition, and which limits.
    stricter: Case | None = None
    loosened: Sequence[str] = ()
    may_be_new: bool = False  # The base's matrix lacks the case, so it need not run there.
    checks_outputs: bool = True
    most_trials: float = math.inf  # It ends after so many, whether or not it is decided.


@dataclass(frozen=True)
class CasePair:
    """One case as each side runs it. HEAD's has the settings by which both are measured."""

    base: CaseOnSide | None  # None for a case that only HEAD has. It may be another engine's.
    head: CaseOnSide
    terms: Terms = field(default_factory=Terms)
