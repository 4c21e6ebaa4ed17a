"""Whether the two sides of a case compute the same."""

from collections import defaultdict
from functools import partial

from perfsuite.comparing.terms import Terms
from perfsuite.errors import NotMeasuredError
from perfsuite.matrix.case import Case
from perfsuite.measuring.collected import Collected
from perfsuite.measuring.launch import Launch
from perfsuite.measuring.observations import Observations
from perfsuite.results.comparison import Acceptance
from perfsuite.results.names import OUTPUTS
from perfsuite.verdict.outputs import Limits, first_difference, non_finite_in, unchecked
from perfsuite.verdict.quality import judge_outputs
from perfsuite.verdict.waivers import excuse, waive

_IF_RANDOM = "If it is random by design, set repeatable = false on the workload"


class OutputCheck:
    def __init__(self, base: Observations, head: Observations, terms: Terms) -> None:
        self._base, self._head, self._terms = base, head, terms
        self.applies = terms.checks_outputs and all(
            side.case.engine.traits.gives_outputs for side in (base, head)
        )
        self.notes: list[str] = []
        self._kept: dict[Observations, list[Collected]] = defaultdict(list)
        self._difference: str | None = None
        self._by_old_limits: str | None = None
        self._spoiled_on_base: set[tuple[str, str]] = set()

    def keep(self, launch: Launch) -> None:
        kept, bases = self._kept[launch.side], self._kept[self._base]
        try:
            kept.append(Collected(launch))
            if launch.side is self._head and len(bases) >= len(kept):
                kept[-1].meet(bases[len(kept) - 1], launch)
        except NotMeasuredError as error:
            if launch.side.case.engine.traits.is_called:
                raise
            self.applies = False
            side = "the base" if launch.side is self._base else "HEAD"
            self.notes.append(f"outputs were not compared. On {side}, {error}")

    def forget(self) -> None:
        self._kept.clear()

    def compare_kept(self) -> None:
        case, stricter = self._head.case, self._terms.stricter
        with self._base.subject.host.lock.shared():
            self._difference = self._first_difference(case)
            if stricter and not self._difference:
                self._by_old_limits = self._first_difference(stricter)
            bases = (outputs for each in self._kept[self._base] for _, outputs in each)
            self._spoiled_on_base = {found for outputs in bases for found in non_finite_in(outputs)}
        if names := unchecked(self._kept[self._head][0].first):
            self.notes.append(f"these outputs cannot be compared: {', '.join(names[:5])}")

    @property
    def wrong(self) -> str | None:
        if self._waived():
            return None
        if (
            self._difference
            and self._head.case.repeatable
            and not self._head.case.settings.tolerance.score
        ):
            return f"{self._difference}. {_IF_RANDOM}"
        return next(iter(self._findings()), None)

    def accepted(self) -> list[Acceptance]:
        if self._by_old_limits and not self._findings():
            return [excuse(OUTPUTS, self._by_old_limits, self._terms.loosened)]
        return self._waived()

    def _waived(self) -> list[Acceptance]:
        return [a for each in self._findings() for a in waive(OUTPUTS, each, self._terms.waivers)]

    def _findings(self) -> list[str]:
        return list(filter(None, [self._difference, self._newly_spoiled()]))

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

    def _first_difference(self, by: Case) -> str | None:
        tolerance = by.settings.tolerance
        other_kind = self._base.case.engine.kind != self._head.case.engine.kind
        limits = Limits(tolerance.rtol, tolerance.atol, by.repeatable, across_engines=other_kind)
        for expected, actual in zip(self._kept[self._base], self._kept[self._head], strict=True):
            judged = judge_outputs(
                actual.against(expected),
                tolerance,
                partial(first_difference, limits=limits),
                repeatable=by.repeatable,
                scores=actual.scores,
            )
            self.notes += [each for each in judged.notes if each not in self.notes]
            if judged.problem:
                return judged.problem
        return None
