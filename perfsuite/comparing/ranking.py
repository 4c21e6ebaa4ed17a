"""Engine against engine: each case takes turns with the same job on its reference engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from perfsuite.comparing.sequential import SequentialComparison
from perfsuite.comparing.terms import Terms
from perfsuite.environments.side import Side
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.results.comparison import CaseComparison
from perfsuite.verdict.judge import ErrorBudget


def rank(cases: Sequence[Case], side: Side, host: Host) -> Iterator[CaseComparison]:
    """The reference is each comparison's base. Only its first metric decides when it ends."""
    budget = ErrorBudget(len(cases))
    for case in cases:
        shared = [name for name in case.gated if name in case.on(case.reference).metrics]
        # Engines differ in what a shared core costs them, and both times are shown.
        alternate = "launches" if case.settings.alternate == "launches" else "calls"
        settings = replace(case.settings, gate=shared[:1], alternate=alternate)
        judged = replace(case, settings=settings, budget={})
        base, head = (CaseOnSide(each, side, host) for each in (judged.on(case.reference), judged))
        comparison = SequentialComparison(base, head, budget, Terms(checks_outputs=False))
        while not comparison.finished:
            comparison.advance()
        yield comparison.outcome()
