"""Finds a cause for each kind of failure that a case has."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from perfsuite.base.log import log
from perfsuite.errors import CaseError
from perfsuite.investigating.cost_causes import explain_memory, explain_start
from perfsuite.investigating.output_causes import explain_outputs
from perfsuite.investigating.suspects import with_touched_lines
from perfsuite.investigating.time_causes import explain_time
from perfsuite.measuring.launching.loader import Loader
from perfsuite.results.comparison import CaseComparison, Cause, Explanation
from perfsuite.results.names import FIRST_WRONG


def explain(
    outcome: CaseComparison, base: Loader, head: Loader, *, together: bool, traces: Path
) -> CaseComparison:
    """Add `causes` and `explanation`. A failure here is a note, and changes no verdict."""
    log.info(f"profiling {outcome.id}")
    explanation, notes = Explanation(slowdown=0, unexplained=0), list(outcome.notes)

    def of_time() -> list[Cause]:
        nonlocal explanation
        found = explain_time(outcome, base, head, together=together, traces=traces)
        causes, explanation = found or ([], explanation)
        return causes

    first_wrong = outcome.head.details.get(FIRST_WRONG, 0) if outcome.head else 0
    finders: list[Callable[[], list[Cause]]] = (
        [partial(explain_outputs, base, head, first_wrong)]
        if outcome.verdict == "wrong"
        else [of_time, *(partial(f, outcome, base, head) for f in (explain_memory, explain_start))]
    )
    causes = []
    for find in finders:
        try:
            causes += find()
        except (CaseError, OSError) as error:
            notes.append(f"not explained: {error}")
    setups = base.side.subject.setup, head.side.subject.setup
    causes = [with_touched_lines(each, *setups) for each in causes]
    return outcome.model_copy(update={"causes": causes, "explanation": explanation, "notes": notes})
