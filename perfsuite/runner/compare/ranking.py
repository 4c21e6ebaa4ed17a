"""Engine against engine: each case takes turns with the same job on its reference engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from perfsuite.matrix.case import Case
from perfsuite.results.comparison import CaseComparison
from perfsuite.runner.compare.contest import Contest
from perfsuite.runner.compare.terms import Terms
from perfsuite.runner.environment import Side
from perfsuite.runner.rig import Rig
from perfsuite.runner.subject import Subject
from perfsuite.verdict.judge import Plan


def rank(cases: Sequence[Case], side: Side, rig: Rig) -> Iterator[CaseComparison]:
    """The reference is each comparison's base. Only its first metric decides when it ends."""
    plan = Plan(len(cases))
    for case in cases:
        shared = [name for name in case.gated if case.reference.traits.gives(name)]
        judged = replace(case, settings=replace(case.settings, gate=shared[:1]), budget={})
        base, head = (Subject(each, side, rig) for each in (judged.on(case.reference), judged))
        contest = Contest(base, head, plan, Terms(checks_outputs=False))
        while not contest.finished:
            contest.advance()
        yield contest.outcome()
