"""The base's cases that a comparison leaves out, and the renames that may explain them."""

from collections.abc import Collection, Sequence
from functools import cached_property

from perfsuite.comparing.sides import Sides
from perfsuite.matrix.case import Case
from perfsuite.matrix.pairing import Rename, likely_renames
from perfsuite.results.comparison import CaseComparison
from perfsuite.results.names import COMPARISON
from perfsuite.verdict.waivers import waive


class Unpaired:
    def __init__(self, sides: Sides) -> None:
        self._sides = sides
        self._base_cases = sides.base_matrix.cases if sides.base_matrix else ()

    def hints(self, case: Case) -> list[str]:
        return [
            f'if {each.section} {each.new!r} is the base\'s {each.old!r}, add was = "{each.old}" '
            "to its table, and the two will be compared"
            for each in self._renames_of(case)
        ]

    def removed(self, selected: Sequence[Case], on_base: Collection[str]) -> list[CaseComparison]:
        """`on_base` is what the selection names there. It also stands for a plain former name."""
        paired = self._sides.paired
        compared = {paired[case.id].id for case in selected if case.id in paired}
        kept = {case.id for case in paired.values()}
        renames = (each for case in selected for each in self._renames_of(case))
        former = {(each.section, each.old) for each in renames if each.is_sure}
        return [
            self._record(case, is_kept=case.id in kept)
            for case in self._base_cases
            if case.id not in compared
            and (
                case.id in on_base
                or former & {("workload", case.workload.name), ("engine", case.engine.name)}
            )
        ]

    def _record(self, case: Case, *, is_kept: bool) -> CaseComparison:
        reason = "HEAD's selection leaves it out" if is_kept else "only the base has this case"
        accepted = waive(COMPARISON, reason, self._sides.waivers_for(case))
        return CaseComparison(
            **case.identity(), verdict="removed", reason=reason, accepted=accepted
        )

    def _renames_of(self, case: Case) -> list[Rename]:
        return [each for each in self._renames if getattr(case, each.section).name == each.new]

    @cached_property
    def _renames(self) -> list[Rename]:
        return list(likely_renames(self._base_cases, self._sides.matrix.cases))
