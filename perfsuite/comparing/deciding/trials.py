"""Runs one case's trials, and says whether it needs more."""

import random
from collections.abc import Sequence

from perfsuite.comparing.deciding.evidence import Evidence
from perfsuite.comparing.deciding.output_check import OutputCheck
from perfsuite.comparing.deciding.pair import CasePair
from perfsuite.comparing.deciding.planner import Company, Planner
from perfsuite.comparing.withheld import withheld_error
from perfsuite.errors import OutOfMemoryError, SetupError
from perfsuite.measuring.launcher import Launched, Launcher, LaunchPlan
from perfsuite.measuring.observations import Observations, failure_status
from perfsuite.results.comparison import Change
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.stopping import UntilDecided
from perfsuite.verdict.waivers import unwaived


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
        self.check = OutputCheck(self.sides[0], self.head, pair.terms)
        self._planner = Planner(self.case, self.evidence)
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
        ran_alone = not self.base_runs and self.head.samples
        return bool(self.head.error or self.evidence.launches or ran_alone)

    @property
    def wrong(self) -> str | None:
        return self.check.wrong if self.evidence.launches else None

    @property
    def is_finished(self) -> bool:
        if self.head.error or self.wrong or (self.evidence.launches and not self.evidence.changes):
            return True
        if not self.base_runs:
            return bool(self.head.samples)
        sets, trials = (each.values() for each in self._open()), len(self.evidence.trials)
        return self.rule.is_finished(sets, trials, self.seconds, may_pass=not self.shortfall)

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

    def seconds_to_go(self, company: Company) -> float:
        planned = self._planner.seconds_to_go(company)
        if planned is None:
            lacking = self.evidence.budget.trials_to_confirm - self.evidence.launches
            planned = self._latest_seconds * max(1, lacking)
        return max(0, min(planned, self.case.settings.compare_time - self.seconds))

    def add(self, company: Company) -> None:
        """Run one more trial of the sides that still run."""
        self._latest_seconds = 0
        if self.base is None or self.base.error:
            self._launch([self.head], LaunchPlan())
        else:
            count = 1 if self.why_apart else self._planner.launches_in_next_trial(company)
            for number in range(count):
                if not self._launch_both(self.base, company, starts_trial=number == 0):
                    break
            self._after_failure(self.base)
        if self.evidence.launches > 1:  # The first may have exported or installed.
            self.seconds += self._latest_seconds

    def _launch(self, sides: Sequence[Observations], plan: LaunchPlan) -> Launched:
        launched = self._launcher.launch(sides, plan)
        self._latest_seconds += launched.seconds
        return launched

    def _launch_both(self, base: Observations, company: Company, *, starts_trial: bool) -> bool:
        """Return whether the launch counts."""
        keeps = self.check.applies and not self.evidence.launches
        if self.why_apart:
            launched = self._launch_apart(base, keeps_outputs=keeps)
        else:
            plan = LaunchPlan(self._planner.target(company), starts_trial, keeps_outputs=keeps)
            launched = dict.fromkeys(self.sides, self._launch(self.sides, plan))
        if base.error or self.head.error:
            return False
        if not launched[self.head].sampled:
            self.why_apart = "as two copies do not fit in memory"
            return False
        for side, other in ((base, self.head), (self.head, base)):
            if error := withheld_error(side, other):
                side.fail(error)
                return False
        if lost := self.evidence.lost_metrics():
            self.head.fail(lost)
            return False
        self.evidence.add(
            launched[self.head], together=not self.why_apart, starts_trial=starts_trial
        )
        if keeps:
            self.check.compare(launched[base], launched[self.head])
        return not self.head.error

    def _launch_apart(
        self, base: Observations, *, keeps_outputs: bool
    ) -> dict[Observations, Launched]:
        # HEAD's worker may have to follow the base's tokens, or to score its outputs.
        follows = self.case.workload.streams or self.case.settings.tolerance.score
        order = (
            self.sides if keeps_outputs and follows else random.SystemRandom().sample(self.sides, 2)
        )
        launched: dict[Observations, Launched] = {}
        for side in order:
            expected = launched[base].outputs.get(base, ()) if base in launched else ()
            plan = LaunchPlan(keeps_outputs=keeps_outputs, expected=expected)
            launched[side] = self._launch([side], plan)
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
        elif error and failure_status(self.case, error) == "skipped" and not base.samples:
            self._launch([base], LaunchPlan())  # If it runs there, the skip is an error.

    def _open(self) -> list[dict[str, Change]]:
        """Give the sets of metrics that each need a verdict. A waived one must not end the rest."""
        lacking, terms = self.evidence.lacking_calls, self.pair.terms  # No trial would help those.
        changes = {k: v for k, v in self.evidence.changes.items() if k not in lacking}
        rest = unwaived(changes, terms.waivers)
        if terms.stricter is None or any(each.verdict == "regressed" for each in rest.values()):
            return [changes, rest]
        return [changes, rest, self.evidence.judged_by(terms.stricter)]
