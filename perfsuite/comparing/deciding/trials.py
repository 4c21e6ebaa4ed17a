"""Runs one case's trials, and says whether it needs more."""

import random
from collections.abc import Sequence
from dataclasses import replace

from perfsuite.comparing.deciding.evidence import Evidence
from perfsuite.comparing.deciding.output_check import OutputCheck
from perfsuite.comparing.deciding.pair import CasePair
from perfsuite.comparing.deciding.planner import Company, Planner
from perfsuite.comparing.withheld import withheld_error
from perfsuite.errors import OutOfMemoryError, SetupError
from perfsuite.measuring.drivers.driver import SamplingTarget
from perfsuite.measuring.launcher import Launched, Launcher, LaunchPlan
from perfsuite.measuring.observations import Observations, failure_status
from perfsuite.measuring.shortcuts import PLAIN, Shortcuts
from perfsuite.results.comparison import Change
from perfsuite.verdict.intervals import FEWEST_LAUNCHES
from perfsuite.verdict.judge import ErrorBudget, case_verdict
from perfsuite.verdict.stopping import AtLeast, UntilDecided
from perfsuite.verdict.waivers import unwaived

BySide = dict[Observations, Launched]

_WITH_EXTRA_TIME = 2  # A suspect may have this many times the trials that its budget had room for.


class CaseTrials:
    """One case on two sides, from its first launch to its last.

    A trial is one or more launches of both sides that share a memory layout. The sides are loaded
    together and take turns, unless `why_apart` gives a reason to launch one after the other.
    Whatever goes wrong is kept as a side's error, and is never raised.
    """

    def __init__(self, pair: CasePair, launcher: Launcher, budget: ErrorBudget) -> None:
        self.pair, self.case, self._launcher = pair, pair.head.case, launcher
        self.base = Observations(pair.base) if pair.base else None
        self.head = Observations(pair.head)
        self.sides = [each for each in (self.base, self.head) if each]
        self.evidence = Evidence(self.sides[0], self.head, budget)
        self.check = OutputCheck(self.sides[0], self.head, pair.terms, launcher)
        self._planner = Planner(self.case, self.evidence)
        self.shortcuts = Shortcuts(self.sides)
        self._trials_in_budget: int | None = None  # once its `compare_time` is spent
        self.seconds = self._latest_seconds = 0.0
        self.why_apart = "as asked" if self.case.settings.alternate == "launches" else None
        if not all(side.case.engine.traits.is_called for side in self.sides):
            self.why_apart = "as perfsuite does not make this engine's calls"

    @property
    def base_runs(self) -> bool:
        return self.base is not None and not self.base.error

    @property
    def has_outcome(self) -> bool:
        """Say whether HEAD has failed, or has run, together with the base if that can run."""
        ran_alone = not self.base_runs and self.head.launches
        return bool(self.head.error or self.evidence.launches or ran_alone)

    @property
    def wrong(self) -> str | None:
        return self.check.wrong if self.evidence.launches else None

    @property
    def is_finished(self) -> bool:
        return self._has_enough and not self.is_in_doubt

    @property
    def is_in_doubt(self) -> bool:
        """Say whether a shortcut may have changed its figures, which plain launches will settle."""
        return self.shortcuts.is_in_doubt and self.base_runs and not self.head.error

    @property
    def is_suspect(self) -> bool:
        """Say whether it would fail for want of trials, or is open and looks like a regression."""
        changes = self._open()[1].values()
        return case_verdict(changes) == "inconclusive" and any(
            each.is_undecided or each.is_past_threshold for each in changes
        )

    @property
    def has_spent_its_time(self) -> bool:
        return self._trials_in_budget is not None

    @property
    def _has_enough(self) -> bool:
        if self.head.error or self.wrong or (self.evidence.launches and not self.evidence.changes):
            return True
        if not self.base_runs:
            return bool(self.head.launches)
        sets, trials = (each.values() for each in self._open()), len(self.evidence.trials)
        is_decided = self.rule.is_decided(sets, trials, may_pass=not self.shortfall)
        if is_decided or trials >= self.pair.terms.most_trials:
            return True
        if self._trials_in_budget is None or trials < FEWEST_LAUNCHES:
            return False
        return not self.is_suspect or trials >= _WITH_EXTRA_TIME * self._trials_in_budget

    @property
    def rule(self) -> UntilDecided:
        return UntilDecided(self.evidence.budget, self.case.settings.compare_time)

    @property
    def shortfall(self) -> str | None:
        return self._planner.shortfall(self.seconds)

    @property
    def suspicion(self) -> float:
        """Return how much worse the worst metric looks, as a multiple of its threshold."""
        changes = unwaived(self.evidence.changes, self.pair.terms.waivers).values()
        return max((each.worsening / (each.threshold or 1) for each in changes), default=0)

    def seconds_needed(self, company: Company) -> float:
        """Estimate the time to a verdict, whatever time the case has."""
        planned = self._planner.seconds_to_go(company)
        if planned is None:
            lacking = self.evidence.budget.trials_to_confirm - self.evidence.launches
            return self._latest_seconds * max(1, lacking)
        return planned

    def seconds_to_go(self, company: Company) -> float:
        left = max(self._latest_seconds, self.case.settings.compare_time - self.seconds)
        return min(self.seconds_needed(company), left)

    @property
    def seconds_to_an_interval(self) -> float:
        """Estimate the time for the trials that a bound needs, or for one more to narrow it."""
        return self._latest_seconds * max(1, FEWEST_LAUNCHES - len(self.evidence.trials))

    def add(self, company: Company, *, is_out_of_time: bool = False) -> None:
        """Run one more trial of the sides that still run."""
        self._latest_seconds = 0
        if self.base is None or self.base.error:
            self._launch([self.head], LaunchPlan())
            return
        plan = self._plan(has_enough=is_out_of_time or self._has_enough)
        is_shared = plan.shortcuts and not self.why_apart
        for number in range(self._planner.launches_in_next_trial(company) if is_shared else 1):
            plan = replace(plan, target=self._planner.target(company), starts_trial=number == 0)
            if not self._launch_both(self.base, plan) or self.is_in_doubt:
                break
        self._after_failure(self.base)
        if self.evidence.launches > 1:  # The first may have exported or installed.
            self.seconds += self._latest_seconds
        if self.rule.is_spent(trials := len(self.evidence.trials), self.seconds):
            self._trials_in_budget = self._trials_in_budget or trials

    def _plan(self, *, has_enough: bool) -> LaunchPlan:
        alone = self._planner.suspects_the_load
        return LaunchPlan(
            shortcuts=PLAIN if alone else self.shortcuts.next_choice(has_enough=has_enough),
            loads_alone=alone,
            takes_glimpses=self.shortcuts.wants_glimpses,
            keeps_outputs=self.check.applies and not self.evidence.launches,
        )

    def _launch(self, sides: Sequence[Observations], plan: LaunchPlan) -> Launched:
        launched = self._launcher.launch(sides, plan)
        self._latest_seconds += launched.seconds
        return launched

    def _launch_both(self, base: Observations, plan: LaunchPlan) -> bool:
        """Return whether the launch counts, and the trial may go on."""
        launched = self._launch_sides(base, plan)
        if self.shortcuts.take_blame():
            self.evidence.follow_the_sides()
            return False
        if base.error or self.head.error:
            return False
        if not launched[self.head].sampled:
            self.why_apart = "as two copies do not fit in memory"
            return False
        if base.refused != self.head.refused:
            refused = base.refused | self.head.refused
            for side in self.sides:
                side.start_over(refused)
            return False
        for side, other in ((base, self.head), (self.head, base)):
            if error := withheld_error(side, other):
                side.fail(error)
                return False
        if lost := self.evidence.lost_metrics():
            self.head.fail(lost)
            return False
        together = not self.why_apart
        self.evidence.add(launched[self.head], together=together, starts_trial=plan.starts_trial)
        self.shortcuts.add(self.evidence.summaries[-1].ratio)
        self.evidence.follow_the_sides()
        if plan.keeps_outputs:
            self._check_outputs(base, launched, plan)
        return not self.head.error and self.head.latest in self.head.records

    def _check_outputs(self, base: Observations, first: BySide, plan: LaunchPlan) -> None:
        self.check.compare(first[base], first[self.head])
        if self.check.may_be_chance:
            # This launch shows only whether the sides repeat themselves.
            again = self._launch_sides(base, replace(plan, target=SamplingTarget(AtLeast(1))))
            ran = {side: again[side] for side in self.sides if side in again and not side.error}
            for side in self.sides:
                side.drop([side.latest])
                side.forget_failure()
            self.check.compare_again(first, ran)

    def _launch_sides(self, base: Observations, plan: LaunchPlan) -> BySide:
        if not self.why_apart:
            return dict.fromkeys(self.sides, self._launch(self.sides, plan))
        # HEAD's worker scores the base's outputs too.
        scores = plan.keeps_outputs and self.case.settings.tolerance.score
        order = self.sides if scores else random.SystemRandom().sample(self.sides, 2)
        launched: BySide = {}
        for side in self.sides:
            side.start_launch()  # so that one which is not reached has taken no shortcut
        for side in order:
            expected = launched[base].outputs.get(base, ()) if base in launched else ()
            launched[side] = self._launch([side], replace(plan, target=None, expected=expected))
            if side.error:
                break
        return launched

    def _after_failure(self, base: Observations) -> None:
        error = self.head.error
        # The other side may have held the memory or the device that this one needed.
        is_crowded = base.error or (isinstance(error, OutOfMemoryError) and self.evidence.launches)
        if is_crowded and not (self.why_apart or isinstance(base.error, SetupError)):
            self.why_apart = "as a side failed while both were loaded"
            for side in self.sides:
                side.forget_failure()
        elif error and failure_status(self.case, error) == "skipped" and not base.launches:
            self._launch([base], LaunchPlan())  # If it runs there, the skip is an error.

    def _open(self) -> list[dict[str, Change]]:
        """Give the sets of metrics that each need a verdict. A waived one must not end the rest."""
        lacking, terms = self.evidence.lacking_calls, self.pair.terms  # No trial would help those.
        changes = {k: v for k, v in self.evidence.changes.items() if k not in lacking}
        rest = unwaived(changes, terms.waivers)
        if terms.stricter is None or any(each.verdict == "regressed" for each in rest.values()):
            return [changes, rest]
        return [changes, rest, self.evidence.judged_by(terms.stricter)]
