"""Whether the two sides of a case compute the same."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from perfsuite.comparing.deciding.pair import Terms
from perfsuite.errors import CaseError
from perfsuite.matrix.case import Case
from perfsuite.measuring.collected import Collected
from perfsuite.measuring.launcher import Launched, Launcher
from perfsuite.measuring.observations import Observations
from perfsuite.results.comparison import Acceptance
from perfsuite.results.names import FIRST_WRONG, OUTPUTS
from perfsuite.verdict.following import Following
from perfsuite.verdict.outputs import (
    Limits,
    first_difference,
    new_keys,
    non_finite_in,
    unchecked,
    varying_note,
)
from perfsuite.verdict.quality import Pair, judge_outputs
from perfsuite.verdict.waivers import excuse, waive

_IF_RANDOM = "If it is random by design, set repeatable = false on the workload"


class OutputCheck:
    """Compares the first launch's outputs, and holds every launch to the base's NaN and Inf."""

    def __init__(
        self, base: Observations, head: Observations, terms: Terms, launcher: Launcher
    ) -> None:
        self._base, self._head, self._terms, self._launcher = base, head, terms, launcher
        self._following: Following | None = None
        self.applies = terms.checks_outputs and all(
            side.case.engine.traits.gives_outputs for side in (base, head)
        )
        self.notes: list[str] = []
        self._difference: str | None = None
        self._random_on: str | None = None  # a side whose outputs differ between its own launches
        self._by_old_limits: str | None = None
        self._has_new_keys = False
        self._varying: set[str] = set()  # the outputs that the base does not repeat
        self._spoiled_on_base: set[tuple[str, str]] = set()

    def compare(self, base: Launched, head: Launched) -> None:
        """Judge the outputs that each side's launch has kept. They may be one launch."""
        for side, name, launched in ((self._base, "the base", base), (self._head, "HEAD", head)):
            if why := launched.why_no_outputs.get(side):
                self.applies = False
                self.notes.append(f"outputs were not compared. On {name}, {why}")
        if not self.applies:
            return
        kept = list(zip(base.outputs[self._base], head.outputs[self._head], strict=True))
        try:
            self._difference = self._first_difference(kept, self._head.case)
            if self._terms.stricter and not self._difference:
                self._by_old_limits = self._first_difference(kept, self._terms.stricter)
        except CaseError as error:
            self._head.fail(error)
            return
        with self._base.subject.host.lock.shared():
            bases = (outputs for expected, _ in kept for _, outputs in expected)
            self._spoiled_on_base = {found for outputs in bases for found in non_finite_in(outputs)}
        if names := unchecked(kept[0][1].first):
            self.notes.append(f"these outputs cannot be compared: {', '.join(names[:5])}")
        self.notes = list(dict.fromkeys(self.notes))

    @property
    def may_be_chance(self) -> bool:
        """Say whether the outputs differ in a way that `repeatable = false` could excuse."""
        case = self._head.case
        is_exact = case.repeatable and not case.settings.tolerance.score
        return bool(self._difference and is_exact and not self._waived())

    def compare_again(
        self, first: Mapping[Observations, Launched], second: Mapping[Observations, Launched]
    ) -> None:
        """Find out whether the sides' outputs differ from one of their launches to the next."""
        case = self._head.case
        for side, launched in second.items():
            if not (again := launched.outputs.get(side)):
                continue
            old, *later = *first[side].outputs[side], *again
            is_left_out = case.workload.has_varying_outputs
            # Otherwise only like calls are held together, as outputs may change over a launch.
            others = later if is_left_out else again[:1]
            names = {n for each in others for n in old.varying(each, case.settings.tolerance)}
            if is_left_out and side is self._base and names:
                self._varying = names
                self.notes.append(varying_note(names))
                self.compare(first[self._base], first[self._head])
            elif names - self._varying and self._difference:
                self._random_on = self._random_on or ("HEAD" if side is self._head else "the base")

    @property
    def wrong(self) -> str | None:
        if self._waived():
            return None
        if self._random_on:
            varies = f"On {self._random_on}, the outputs also differ from one launch to the next"
            return f"{self._difference}. {varies}. {_IF_RANDOM}"
        return next(iter(self._findings()), None)

    def accepted(self) -> list[Acceptance]:
        if self._by_old_limits and not self._findings():
            return [excuse(OUTPUTS, self._by_old_limits, self._terms.loosened)]
        return self._waived()

    def _waived(self) -> list[Acceptance]:
        return [a for each in self._findings() for a in waive(OUTPUTS, each, self._terms.waivers)]

    def _findings(self) -> list[str]:
        return list(filter(None, [self._difference, self._newly_spoiled(), self._new_race()]))

    def _new_race(self) -> str | None:
        """One volley is not enough, as the base may have the same race and have been lucky."""
        if self.applies and len(self._head.races) > 1 and not self._base.races:
            return f"{self._head.races[0]}. On the base, they give the outputs of single calls"
        return None

    def _newly_spoiled(self) -> str | None:
        if not self.applies:
            return None
        expected = {*(self._base.non_finite or ()), *self._spoiled_on_base}
        # Only where the base was watched, and repeats itself, is it known where it has them.
        is_known = self._head.case.repeatable and self._base.non_finite is not None
        anywhere = () if is_known else {kind for _, kind in expected}
        for (name, kind), call in (self._head.non_finite or {}).items():
            if (name, kind) not in expected and kind not in anywhere:
                return f"output {name!r} holds {kind} in call {call}, and never did on the base"
        return None

    def _without_new_keys(self, pair: Pair) -> Pair:
        """Leave out what HEAD returns beside the base's outputs, which breaks no caller."""
        if not (added := new_keys(pair.expected, pair.actual)):
            return pair
        if not self._has_new_keys:
            self._has_new_keys = True
            self.notes.append(
                f"these outputs are new, and were not compared: {', '.join(added[:5])}"
            )
        kept = pair.actual.keys() - added
        return replace(pair, actual={k: v for k, v in pair.actual.items() if k in kept})

    def _first_difference(
        self, kept: Sequence[tuple[Collected, Collected]], by: Case
    ) -> str | None:
        tolerance = by.settings.tolerance
        other_kind = self._base.case.engine.kind != self._head.case.engine.kind
        limits = Limits(tolerance.rtol, tolerance.atol, by.repeatable, across_engines=other_kind)
        # `precision` is a limit, so engines of one kind are both held to that of the definition.
        stated = [(self._base.case if other_kind else by).engine, by.engine]
        for expected, actual in kept:
            with self._base.subject.host.lock.shared():
                judged = judge_outputs(
                    (
                        self._without_new_keys(e.without(self._varying))
                        for e in actual.against(expected)
                    ),
                    tolerance,
                    partial(first_difference, limits=limits),
                    repeatable=by.repeatable,
                    scores=actual.scores,
                    precisions=[each.traits.precision for each in stated],
                )
            if wanted := judged.to_follow:
                if self._following is None:
                    self._following = self._launcher.follow(self._base, self._head, wanted)
                judged.add_following(self._following)
            self.notes += [each for each in judged.notes if each not in self.notes]
            if judged.problem:
                self._head.set_details(**{FIRST_WRONG: judged.first_wrong})
                return judged.problem
        return None
