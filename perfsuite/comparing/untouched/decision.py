"""Whether a case is the same on both sides. Whatever is in doubt is measured."""

from perfsuite.base.log import log
from perfsuite.comparing.deciding.pair import CasePair
from perfsuite.comparing.request import Request
from perfsuite.comparing.setup.proposal import Match, Proposal
from perfsuite.comparing.untouched.touches import Touches
from perfsuite.errors import CaseError
from perfsuite.matrix.case import Case
from perfsuite.measuring.case_on_side import CaseOnSide


class Untouched:
    """Decides whether a case may be skipped. Any doubt means that it is measured."""

    def __init__(self, proposal: Proposal, request: Request) -> None:
        self._paired, self._sides, self._request = proposal.paired, proposal.sides, request
        self._touches = Touches(self._sides.changed_files)

    def holds_for(self, match: Match, pair: CasePair) -> bool:
        own, base, head = self._paired.get(match.head.id), pair.base, pair.head
        if own is None or base is None:
            return False
        why = self._difference(own, match, base, head) or self._touches.why_touched(base, head)
        if why:
            log.info(f"  {match.head.id} is measured, as {why}")
        return not why

    def _difference(
        self, own: Case, match: Match, base: CaseOnSide, head: CaseOnSide
    ) -> str | None:
        if match.differences or _definition(self._request.adjust(own)) != _definition(match.head):
            return "its definition has changed"
        if self._sides.are_built:
            return "there is a build"
        if not head.case.engine.traits.is_called:
            return "another program makes its calls"
        if base.setup.loan.withheld or head.setup.loan.withheld:
            return "the source of a generated file has changed"
        if self._sides.ledger.is_in_doubt:
            return "a changed file names a package's version, or data that git ignores"
        try:
            old, new = (
                (each.environment().python, each.setup.overrides.env) for each in (base, head)
            )
        except CaseError:
            return "a side cannot be set up"
        return None if old == new else "its packages or variables differ"


def _definition(case: Case) -> object:
    parts = [(part.kind, part.options) for part in (case.workload, case.engine)]
    return parts, case.settings, case.budget
