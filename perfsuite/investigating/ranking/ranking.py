"""Runs the races of all the jobs together, so that their trials share fork servers."""

from collections.abc import Callable, Sequence

from perfsuite.base.log import log
from perfsuite.comparing.deciding.scheduler import Scheduler
from perfsuite.investigating.ranking.jobs import Contest
from perfsuite.investigating.ranking.race import Race
from perfsuite.investigating.ranking.standings import cases_of, ranked_job
from perfsuite.matrix.case import Case
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launcher import Launcher
from perfsuite.results.comparison import Comparison
from perfsuite.results.records import CaseResult
from perfsuite.verdict.judge import ErrorBudget


class Ranking:
    """It has a record at any moment, in which a job that is still open has no winner."""

    def __init__(self, contests: Sequence[Contest], on_side: Callable[[Case], CaseOnSide]) -> None:
        rivals = sum(case is not each.reference for each in contests for case in each.cases)
        self._budget = ErrorBudget(rivals)
        self._races = [Race(each, on_side, self._budget) for each in contests]

    def run(self, check: Callable[[Case], CaseResult], launcher: Launcher) -> None:
        def logged(case: Case) -> CaseResult:
            log.info("checking %s", case.id)
            return check(case)

        for race in self._races:
            race.check(logged)
        scheduler = Scheduler(launcher, self._budget)
        stages = {race: race.stages() for race in self._races}
        while races := {pair: race for race in stages for pair in next(stages[race], ())}:
            for trials in scheduler.run(list(races)):
                races[trials.pair].finish(trials)
                against = f" against {trials.base.case.id}" if trials.base else ""
                log.info("timed %s%s", trials.case.id, against)

    def record(self, complete: bool) -> Comparison:
        jobs = list(map(ranked_job, self._races))
        cases = {case.id: case for race in self._races for case in cases_of(race)}
        return Comparison(
            cases=list(cases.values()),
            complete=complete,
            winners=[each.id for job in jobs for each in job.winners],
            jobs=jobs,
        )
