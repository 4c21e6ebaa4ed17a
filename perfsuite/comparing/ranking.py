"""Engine against engine: each case takes turns with the same job on its reference engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from perfsuite.comparing.sequential import SequentialComparison
from perfsuite.comparing.terms import Terms
from perfsuite.environments.environment import Side
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case
from perfsuite.measuring.subject import Subject
from perfsuite.results.comparison import CaseComparison
from perfsuite.verdict.judge import ErrorBudget


def rank(cases: Sequence[Case], side: Side, host: Host) -> Iterator[CaseComparison]:
    """The reference is each comparison's base. Only its first metric decides when it ends."""
    plan = ErrorBudget(len(cases))
    for case in cases:
        shared = [name for name in case.gated if case.reference.traits.gives(name)]
        judged = replace(case, settings=replace(case.settings, gate=shared[:1]), budget={})
        base, head = (Subject(each, side, host) for each in (judged.on(case.reference), judged))
        contest = SequentialComparison(base, head, plan, Terms(checks_outputs=False))
        while not contest.finished:
            contest.advance()
        yield contest.outcome()
