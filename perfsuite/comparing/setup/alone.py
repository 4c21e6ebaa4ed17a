"""One commit that is measured by itself, for asv's history or against a results file."""

from functools import cached_property

from perfsuite.comparing.request import SideRequest
from perfsuite.comparing.setup.contender import Contender, Source
from perfsuite.comparing.setup.pins import Pins, in_own_environments
from perfsuite.environments.checkouts import WORKING_TREE, Checkouts
from perfsuite.environments.side import SideSetup
from perfsuite.matrix.case import Case, Matrix
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launcher import measure
from perfsuite.measuring.members import with_members
from perfsuite.results.records import CaseResult


class Alone:
    """Measures cases at one commit, which is laid out and built once, on first use."""

    def __init__(
        self, wanted: SideRequest, checkouts: Checkouts, job: Matrix | None = None
    ) -> None:
        """Read the commit. `job` is the working tree's matrix, or None to use the commit's."""
        self._wanted, self._checkouts = wanted, checkouts
        self.tree, self._working = checkouts.tree(wanted.ref), checkouts.tree(WORKING_TREE)
        self.matrix = job or self.tree.read_matrix()
        source = Source.read(self.tree) if job else Source(self.tree, self.matrix)
        job_tree = self._working if job else self.tree
        self._contender = Contender(source, self.matrix, job_tree, own_harness=False)
        if job is None:
            self.matrix = with_members(self.matrix, self._lister)
            source = Source(self.tree, self.matrix)
            self._contender = Contender(source, self.matrix, job_tree, own_harness=False)

    def defines(self, job: Case) -> bool:
        return job.id in self._contender.own_cases

    def measure(self, job: Case) -> CaseResult:
        case = self._contender.case_for(job)
        side = self._pins.side_for(0, case)
        return measure(CaseOnSide(case, side, self._checkouts.host))

    def _lister(self, family: Case) -> CaseOnSide:
        return CaseOnSide(family, self._pins.side_with_all(0, family), self._checkouts.host)

    @cached_property
    def _pins(self) -> Pins:
        """Apply the pins that differ from the working tree's, which are taken as installed."""
        checkouts, contender = self._checkouts, self._contender
        own = contender.lay_out(checkouts, self._wanted.overrides)
        working = SideSetup(self._working.root, own.pythonpath, checkout=self._working.top)
        lists = [contender.defaults.pins, ()]
        builds = [contender.build(self._wanted)]
        (build,) = in_own_environments(builds, [own, working], lists, self.matrix, checkouts.host)
        own = checkouts.complete(own, self.tree, build)
        contender.take_members(own)
        return Pins([own, working], lists, checkouts.host)
