"""Measures one case by itself."""

import time

from perfsuite.errors import CaseError
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launch_group import LaunchGroup
from perfsuite.measuring.observations import Observations
from perfsuite.results.records import CaseResult


def measure(subject: CaseOnSide) -> CaseResult:
    """Whatever goes wrong with the case is in the result, not raised."""
    start, observed = time.monotonic(), Observations(subject)
    try:
        for _ in range(subject.case.settings.launches):
            observed.family = None
            LaunchGroup([observed]).run(with_stages=True)
    except CaseError as error:
        observed.error = error
    return observed.result(time.monotonic() - start)
