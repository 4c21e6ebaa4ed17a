"""Names the first node, module or function whose output parts from the expected one."""

from contextlib import closing

from perfsuite.base.tensors import coarsest
from perfsuite.errors import CaseError
from perfsuite.measuring.launching.loader import Loader
from perfsuite.results.comparison import Cause
from perfsuite.verdict.agreement import agree
from perfsuite.verdict.outputs import RELATIVE_TOLERANCES, Limits, first_difference
from perfsuite.verdict.parting import Trace, first_parting
from perfsuite.worker.causes import Causes
from perfsuite.worker.protocol import unpack

_GOES_AWAY = (
    "the difference goes away once the steps' outputs are exposed. So it comes from a fusion, a "
    "compiler or another optimization, or it is not in every call"
)


def explain_outputs(expected: Loader, actual: Loader, index: int) -> list[Cause]:
    """Follow the call on the input of that `index`. Raise CaseError with why none was found."""
    case, other = actual.side.case, expected.side.case
    old, new = _trace(expected, index), _trace(actual, index)
    given, is_one_kind = case.settings.tolerance, case.engine.kind == other.engine.kind
    limits = Limits(given.rtol, given.atol)
    if not (old.steps and new.steps):
        raise CaseError("this engine does not show the steps of a call")
    if not (
        first_difference(old.outputs, new.outputs, limits)
        if is_one_kind
        else agree(old.outputs, new.outputs, limits).problem
    ):
        raise CaseError(_GOES_AWAY)
    leaves = (leaf for each in (old, new) for leaf in each.outputs.values())
    tolerance = given.rtol or RELATIVE_TOLERANCES[coarsest(each["precision"] for each in leaves)]
    again = _trace(expected, index) if is_one_kind else old
    if not is_one_kind and len(old.steps) < len(new.steps):
        old, new = new, old  # Every module's output is some node's, but not the other way round.
    if cause := first_parting(old, again, new, tolerance, has_names_in_common=is_one_kind):
        return [cause]
    raise CaseError("the steps of a call agree, so the outputs part outside them")


def _trace(loader: Loader, index: int) -> Trace:
    subject = loader.side.subject
    with subject.lock.shared(), closing(subject.start_worker()) as worker:
        steps, arrays, outputs = worker.ask(Causes.of_outputs, subject.spec, loader.prepared, index)
        return Trace(steps, unpack(arrays), unpack(outputs))
