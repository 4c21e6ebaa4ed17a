"""One commit that is measured by itself, for asv's history or against a results file."""

from perfsuite.comparing.contender import Contender
from perfsuite.comparing.pins import Pins
from perfsuite.comparing.request import SideRequest
from perfsuite.environments.checkouts import WORKING_TREE, Checkouts
from perfsuite.environments.environment import Side
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case
from perfsuite.measuring.measure import measure
from perfsuite.results.records import CaseResult


class Alone:
    """What is installed is taken to suit the working tree, so pins that differ from it are laid."""

    def __init__(
        self, contender: Contender, wanted: SideRequest, checkouts: Checkouts, host: Host
    ) -> None:
        self._contender, self._host = contender, host
        working = checkouts.tree(WORKING_TREE)
        self.side = contender.side(checkouts, wanted)
        sides = [self.side, Side(working.root, checkout=working.top)]
        self._pins = Pins(sides, [contender.defaults.pins, ()], host)

    def measure(self, job: Case) -> CaseResult:
        case = self._contender.case_for(job)
        return measure(case, self._pins.sides_for([case, None])[0], self._host)
