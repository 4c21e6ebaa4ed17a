"""One job's race, from the check of its candidates' outputs to the confirmation of its winner."""

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from perfsuite.comparing.deciding.outcome import outcome_of
from perfsuite.comparing.deciding.pair import CasePair, Terms
from perfsuite.comparing.deciding.trials import CaseTrials
from perfsuite.investigating.ranking.jobs import Contest
from perfsuite.matrix.case import Case
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.check import GIVES_NO_OUTPUTS, RETURNS_NOTHING
from perfsuite.report.changes import change_text
from perfsuite.results.comparison import CaseComparison, Change
from perfsuite.results.ranking import Standing
from perfsuite.results.records import CaseResult, Status
from perfsuite.verdict.intervals import FEWEST_LAUNCHES
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.racing import is_clearly_behind
from perfsuite.verdict.waivers import finding

_BY_CHECK: Mapping[Status, Standing] = {"failed": "wrong", "error": "error", "skipped": "skipped"}
_BY_TIMING: Mapping[Status, Standing] = {**_BY_CHECK, "failed": "over budget"}
_UNCOUNTED = (
    "`throughput` counts as many items in a call whatever the batch size. If a call takes one "
    'batch, set items = "{}" on the workload. If it always does the same work, set items to that.'
)


@dataclass(eq=False)
class Entrant:
    case: Case
    out_as: Standing | None = None  # why it cannot win, whatever its speed
    reason: str | None = None
    checked: CaseResult | None = None
    timed: CaseResult | None = None  # in its latest pair
    outcome: CaseComparison | None = None  # of its latest trials against the reference

    def rule_out(self, standing: Standing, reason: str | None) -> None:
        if self.out_as is None or standing in ("error", "skipped"):
            self.out_as, self.reason = standing, reason


class Race:
    """Finds the best of a job's candidates whose outputs are right and whose budgets hold.

    In the *heats*, each has the fewest trials against the reference that give an interval. Those
    that are not clearly behind then meet the leader in *duels*, which are judged as a comparison
    is. So the best is dropped only by a false alarm. The winner's figure comes from further
    trials, as those that chose it favour the lucky.
    """

    def __init__(
        self, contest: Contest, on_side: Callable[[Case], CaseOnSide], budget: ErrorBudget
    ) -> None:
        self.contest, self._on_side, self._budget = contest, on_side, budget
        self.entrants = list(map(Entrant, contest.cases))
        reference = contest.reference
        selected = next((each for each in self.entrants if each.case is reference), None)
        self.reference = selected or Entrant(reference, "reference")
        self.entrants = list(dict.fromkeys([self.reference, *self.entrants]))
        self.are_outputs_checked = True
        self.winners: list[Entrant] = []  # the leader first
        self._has_chosen_again = False
        self._finished: dict[CasePair, CaseTrials] = {}
        self._duels: dict[tuple[Entrant, Entrant], CaseComparison] = {}

    def check(self, check: Callable[[Case], CaseResult]) -> None:
        """Rule out the wrong ones. Where the reference gives no outputs, none can be checked."""
        for each in self.entrants:
            if self.contest.metric not in each.case.metrics:
                each.rule_out("error", f"it has no {self.contest.metric}")
            elif self.are_outputs_checked:
                result = each.checked = check(replace(each.case, known_faults=()))
                if result.reason not in (GIVES_NO_OUTPUTS, RETURNS_NOTHING):
                    if standing := _BY_CHECK.get(result.status):
                        each.rule_out(standing, result.reason)
                elif each is self.reference:
                    self.are_outputs_checked = False
                else:
                    each.rule_out("unchecked", result.reason)

    def stages(self) -> Iterator[list[CasePair]]:
        """Yield the pairs of each stage. They must all be `finish`ed before it goes on."""
        yield from self._heats()
        while not self.winners and (running := self._running()):
            tied = yield from self._duel(running)
            if tied:
                yield from self._confirm(tied)

    def finish(self, trials: CaseTrials) -> None:
        self._finished[trials.pair] = trials

    def change_of(self, entrant: Entrant) -> Change | None:
        return entrant.outcome.metrics.get(self.contest.metric) if entrant.outcome else None

    def worsening_of(self, entrant: Entrant) -> float:
        """Say by how much it is worse than the reference. One that was not timed comes last."""
        change = self.change_of(entrant)
        return change.worsening if change else 0 if entrant is self.reference else math.inf

    def _running(self) -> list[Entrant]:
        return sorted((each for each in self.entrants if not each.out_as), key=self.worsening_of)

    def _heats(self) -> Iterator[list[CasePair]]:
        others = [each for each in self.entrants[1:] if each.out_as in (None, "unchecked")]
        outcomes = yield from self._meet(self.reference, others, FEWEST_LAUNCHES)
        for each, outcome in outcomes.items():
            each.outcome = outcome
            if self.change_of(each) is None and each.out_as != "skipped":
                each.rule_out("error", outcome.reason)
        if name := next(filter(None, map(self._uncounted_batch, others)), None):
            for each in self.entrants:
                each.rule_out("error", _UNCOUNTED.format(name))

    def _uncounted_batch(self, entrant: Entrant) -> str | None:
        """Name a batch size that differs from the reference's, and that throughput cannot see."""
        own, theirs = entrant.case, self.reference.case
        sides = (entrant.timed, self.reference.timed)
        counts = {side.details.get("items_per_call") if side else object() for side in sides}
        if len(counts) > 1 or "items" in own.workload.options or not self.change_of(entrant):
            return None
        return next((n for n in own.params if own.params[n] != theirs.params.get(n)), None)

    def _duel(self, running: list[Entrant]) -> Generator[list[CasePair], None, list[Entrant]]:
        """Give the best, and then those that cannot be told from it. Give none if it drops out."""
        leader, *rest = running
        first = self.change_of(leader)
        rest = [e for e in rest if not is_clearly_behind(self.change_of(e), first, self._budget)]
        while True:
            new = [each for each in rest if (leader, each) not in self._duels]
            for each, outcome in (yield from self._meet(leader, new)).items():
                self._duels[leader, each] = outcome
                if not (outcome.metrics or leader.out_as):
                    each.rule_out("error", outcome.reason)
            if leader.out_as:
                return []
            duels = {each: self._duels[leader, each] for each in rest if not each.out_as}
            changes = {each: duel.metrics[self.contest.metric] for each, duel in duels.items()}
            rest = [each for each, change in changes.items() if change.verdict != "regressed"]
            if not (better := [each for each in rest if changes[each].verdict == "improved"]):
                return [leader, *sorted(rest, key=lambda each: changes[each].worsening)]
            leader = min(better, key=lambda each: changes[each].worsening)
            rest.remove(leader)

    def _confirm(self, tied: list[Entrant]) -> Iterator[list[CasePair]]:
        """Time the leader against the reference again, or the reference against the next best."""
        leader, reference = tied[0], self.reference
        timed = (each for each in self.entrants if self.change_of(each) and each.out_as != "error")
        other = min(timed, key=self.worsening_of, default=None) if leader is reference else leader
        if other is None:
            yield from self._meet(None, [reference])
        else:
            is_a_tie = other in tied and reference in tied
            most = self._budget.trials_to_confirm if is_a_tie else math.inf
            if (outcome := (yield from self._meet(reference, [other], most))[other]).metrics:
                other.outcome = outcome
            loser = reference if other is leader else other
            if loser not in tied and self.worsening_of(loser) <= self.worsening_of(leader):
                # The new trials do not bear the choice out. If that happens twice, it is a tie.
                if not (loser.out_as or self._has_chosen_again):
                    self._has_chosen_again, self._duels = True, {}
                    return
                tied.append(loser)
        self.winners = [] if leader.out_as else [each for each in tied if not each.out_as]
        for (ahead, each), duel in self._duels.items() if self.winners else ():
            if ahead is leader and not each.out_as:
                each.reason = self._how_it_ended(duel)

    def _how_it_ended(self, duel: CaseComparison) -> str | None:
        """Intervals against the reference may overlap where the duel itself was clear."""
        change = duel.metrics[self.contest.metric]
        if change.verdict != "regressed":
            return duel.reason if change.verdict == "inconclusive" else None
        ends = f"{change_text(change.low or 1)} to {change_text(change.high or 1)}"
        return f"in turns with the winner, {finding(self.contest.metric, change)} ({ends})"

    def _meet(
        self, base: Entrant | None, heads: Sequence[Entrant], most_trials: float = math.inf
    ) -> Generator[list[CasePair], None, dict[Entrant, CaseComparison]]:
        """Compare each of `heads` with `base`, and rule out any side that fails."""
        terms = Terms(checks_outputs=False, most_trials=most_trials)
        pairs = {each: self._pair(base, each, terms) for each in heads}
        if pairs:
            yield list(pairs.values())
        outcomes = {}
        for head, pair in pairs.items():
            trials = self._finished.pop(pair)
            outcome = outcomes[head] = outcome_of(trials)
            for entrant, result in ((base, outcome.base), (head, outcome.head)):
                if entrant and result:
                    entrant.timed = result if result.metrics else entrant.timed
                    if standing := _BY_TIMING.get(result.status):
                        entrant.rule_out(standing, result.reason)
            for entrant, side in zip((head, base), reversed(trials.sides), strict=False):
                if entrant and len(side.races) > 1:
                    entrant.rule_out("wrong", side.races[0])
        return outcomes

    def _pair(self, base: Entrant | None, head: Entrant, terms: Terms) -> CasePair:
        own = head.case.settings
        # Engines differ in what a shared core costs them, and both times are shown.
        alternate = "launches" if own.alternate == "launches" else "calls"
        settings = replace(own, gate=[self.contest.metric], alternate=alternate)

        def side(entrant: Entrant) -> CaseOnSide:
            return self._on_side(replace(entrant.case, settings=settings))

        return CasePair(side(base) if base else None, side(head), terms)
