"""Runs one case's trials on two sides, and keeps what they show."""

import random
import time
from collections.abc import Mapping

from perfsuite.comparing.output_check import OutputCheck
from perfsuite.comparing.pacing import Pacing
from perfsuite.comparing.ratios import Ratios
from perfsuite.comparing.terms import Terms
from perfsuite.comparing.withheld import check_withheld
from perfsuite.errors import CaseError, SetupError
from perfsuite.matrix.case import Case
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.group_loading import DoesNotFitError
from perfsuite.measuring.launch_group import LaunchGroup
from perfsuite.measuring.observations import Observations, failure_status
from perfsuite.results.comparison import Change, InputChange
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.pairs import cpu_times, with_parts
from perfsuite.verdict.tails import lacking_calls


class Trials:
    def __init__(
        self, base: CaseOnSide | None, head: CaseOnSide, budget: ErrorBudget, terms: Terms
    ) -> None:
        self._case, self._planned = head.case, budget
        self.budget = budget
        self.base = Observations(base) if base else None
        self.head = Observations(head)
        self.sizes: list[int] = []  # the launches of each
        self.seconds = self.latest_seconds = 0.0
        self.why_apart = "as asked" if head.case.settings.alternate == "launches" else None
        if not all(side.case.engine.traits.is_called for side in (base or head, head)):
            self.why_apart = "as perfsuite does not make this engine's calls"
        self.check = OutputCheck(self.base or self.head, self.head, terms)
        self.pacing = Pacing(head.case, budget)
        self._ratios = Ratios(self.base or self.head, self.head)

    @property
    def count(self) -> int:
        return len(self.sizes)

    @property
    def launches(self) -> int:
        return sum(self.sizes)

    @property
    def base_runs(self) -> bool:
        return self.base is not None and not self.base.error

    def add(self) -> None:
        """Launches of each side that still runs, from the same fork servers."""
        start, waited = time.monotonic(), self.head.subject.lock.seconds_waited
        try:
            if self.base is None or self.base.error:
                LaunchGroup([self.head]).run()
            else:
                self._add_paired(self.base)
        except CaseError as error:
            failed = self.base if self.base and error.side is self.base else self.head
            failed.error = error
            self._after_failure()
        finally:
            self.check.forget()
        waited = self.head.subject.lock.seconds_waited - waited
        self.latest_seconds = time.monotonic() - start - waited
        if self.launches > 1:  # the first may have exported or installed
            self.seconds += self.latest_seconds

    def changes(self, by: Case) -> dict[str, Change]:
        """By the limits of that definition."""
        return self._ratios.judged(by, self.budget)

    @property
    def lacking_calls(self) -> Mapping[str, str]:
        return lacking_calls(self.changes(self._case), self._ratios.fewest_calls)

    def inputs(self) -> list[InputChange]:
        """Each size, or the samples that slowed most."""
        before, after = self.base.by_input() if self.base else {}, self.head.by_input()
        added = {name: after[name] - before[name] for name in after if name in before}
        return [
            InputChange(name=name, before=before[name], after=after[name])
            for name in self.head.shown_inputs(added)
        ]

    def _add_paired(self, base: Observations) -> None:
        base.family = self.head.family = None
        count = (
            1 if self.why_apart else self.pacing.launches_in_next_trial(self.changes(self._case))
        )
        trial = len(self.sizes)
        for _ in range(count):
            self._launch_both(base, trial)

    def _launch_both(self, base: Observations, trial: int) -> None:
        inspect = self.check.keep if self.check.applies and not self.launches else None
        sides, ratio = [base, self.head], None
        if self.why_apart:
            # HEAD's worker may have to follow the base's tokens, or to score its outputs.
            follows = inspect and (
                self._case.workload.streams or self._case.settings.tolerance.score
            )
            order = sides if follows else random.SystemRandom().sample(sides, 2)
            sampled = {side: LaunchGroup([side]).run(inspect=inspect) for side in order}[self.head]
        else:
            wanted = self.pacing.wanted(self.changes(self._case))
            try:
                sampled = LaunchGroup(sides).run(wanted, inspect=inspect)
            except DoesNotFitError:
                self.why_apart = "as two copies do not fit in memory"
                return
            ratio = with_parts(sampled.rounds, self.pacing.floors)
            by_cpu = zip(*cpu_times(sampled.rounds), strict=True) if ratio.by_cpu else (None, None)
            for side, seconds in zip(sides, by_cpu, strict=True):
                side.details.setdefault("cpu_samples", []).append(seconds and list(seconds))
        check_withheld(base, self.head)
        check_withheld(self.head, base)
        self._ratios.add_launch(ratio, trial)
        self.budget = self.pacing.budget = self._planned.stretched(
            max(1, self._case.tests), self._ratios.count(self._case)
        )
        self.pacing.add(sampled, ratio, trial)
        self.sizes[trial:] = [sum(self.sizes[trial:]) + 1]
        if inspect and self.check.applies:
            self.check.compare_kept()

    def _after_failure(self) -> None:
        base, error = self.base, self.head.error
        if base is None:
            return
        if not self.why_apart and not isinstance(base.error, SetupError):
            # The other side may have held the memory or the device that this one needed.
            crowded = base.error or ("out of memory" in str(error) and self.launches)
            if crowded:
                base.error = self.head.error = None
                self.why_apart = "as a side failed while both were loaded"
                return
        if (
            error
            and failure_status(self._case, error) == "skipped"
            and not (base.samples or base.error)
        ):
            try:
                LaunchGroup([base]).run()  # if it runs there, the skip is an error
            except CaseError as failure:
                base.error = failure
