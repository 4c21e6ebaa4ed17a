"""One commit that is measured by itself, for asv's history or against a results file."""

from perfsuite.matrix.case import Case
from perfsuite.results.records import CaseResult
from perfsuite.runner.compare.checkouts import WORKING_TREE, Checkouts
from perfsuite.runner.compare.contender import Contender
from perfsuite.runner.compare.request import SideRequest
from perfsuite.runner.environment import Side
from perfsuite.runner.measure import measure
from perfsuite.runner.pins.laying import Pins
from perfsuite.runner.rig import Rig


class Alone:
    """What is installed is taken to suit the working tree, so pins that differ from it are laid."""

    def __init__(
        self, contender: Contender, wanted: SideRequest, checkouts: Checkouts, rig: Rig
    ) -> None:
        self._contender, self._rig = contender, rig
        working = checkouts.tree(WORKING_TREE)
        self.side = contender.side(checkouts, wanted)
        sides = [self.side, Side(working.root, checkout=working.top)]
        self._pins = Pins(sides, [contender.defaults.pins, ()], rig)

    def measure(self, job: Case) -> CaseResult:
        case = self._contender.case_for(job)
        return measure(case, self._pins.sides_for([case, None])[0], self._rig)
