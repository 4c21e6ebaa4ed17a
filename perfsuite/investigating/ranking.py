"""Engine against engine: each case takes turns with the same job on its reference engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from perfsuite.comparing.deciding.outcome import outcome_of
from perfsuite.comparing.deciding.pair import CasePair, Terms
from perfsuite.comparing.deciding.scheduler import Scheduler
from perfsuite.environments.side import SideSetup
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launcher import WorkerLauncher
from perfsuite.results.comparison import CaseComparison
from perfsuite.verdict.judge import ErrorBudget


def rank(cases: Sequence[Case], side: SideSetup, host: Host) -> Iterator[CaseComparison]:
    """Compare each case with its reference as the base, until its first metric is decided."""
    scheduler = Scheduler(WorkerLauncher(), ErrorBudget(len(cases)))
    return map(outcome_of, scheduler.run([_pair(case, side, host) for case in cases]))


def _pair(case: Case, side: SideSetup, host: Host) -> CasePair:
    shared = [name for name in case.gated if name in case.on(case.reference).metrics]
    # Engines differ in what a shared core costs them, and both times are shown.
    alternate = "launches" if case.settings.alternate == "launches" else "calls"
    settings = replace(case.settings, gate=shared[:1], alternate=alternate)
    judged = replace(case, settings=settings, budget={})
    base, head = (CaseOnSide(each, side, host) for each in (judged.on(case.reference), judged))
    return CasePair(base, head, Terms(checks_outputs=False))
