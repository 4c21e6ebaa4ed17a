"""HEAD as a proposed change to its base: which cases there are, and on what terms."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from perfsuite.base.files import digest_value
from perfsuite.comparing.deciding.pair import Terms
from perfsuite.comparing.request import Request
from perfsuite.comparing.setup.contender import Contender, Source
from perfsuite.comparing.setup.sides import Sides
from perfsuite.comparing.setup.waivers import waivers_between
from perfsuite.environments.checkouts import WORKING_TREE, Checkouts, Tree
from perfsuite.environments.side import SideSetup
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case, Matrix, wholes
from perfsuite.matrix.loosened import loosened, measured_for_both
from perfsuite.matrix.pairing import Rename, likely_renames
from perfsuite.matrix.sides import differences
from perfsuite.matrix.waivers import naming
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.members import with_members
from perfsuite.results.comparison import CaseComparison, Difference
from perfsuite.results.names import COMPARISON
from perfsuite.results.records import StoredWaiver
from perfsuite.verdict.waivers import waive


@dataclass(frozen=True)
class Match:
    """Each side's definition of one case. Unlike a pair, it costs nothing to make."""

    base: Case | None
    head: Case
    terms: Terms
    differences: list[Difference]

    @property
    def basis(self) -> str:
        """Return a digest that stays equal while a verdict on the same code still stands."""
        cases = filter(None, [self.base, self.head, self.terms.stricter])
        facts = [
            [c.workload.options, c.engine.options, c.budget, dataclasses.asdict(c.settings)]
            for c in cases
        ]
        return digest_value([facts, [each.model_dump() for each in self.terms.waivers]])[:16]


class Proposal:
    """Reads both matrices, and matches their cases. The job and the limits are HEAD's.

    Whatever HEAD adds, removes, waives or loosens is found here, so that none of it passes unseen.
    """

    def __init__(
        self, request: Request, checkouts: Checkouts, working: Matrix | None = None
    ) -> None:
        """Match the cases. `working`, the working tree's matrix, has those that HEAD lacks."""
        self._request, self._working = request, working
        base_tree, head_tree = (checkouts.tree(s.ref) for s in (request.base, request.head))
        base, head = Source.read(base_tree), _read_head(head_tree, checkouts, working)
        job_tree = head_tree if head.matrix else checkouts.tree(WORKING_TREE)
        job = head.matrix or working or job_tree.read_matrix()
        # This comes before any build, so that a wrong selection is refused at once.
        self._match_up(base, head, Source(job_tree, job))
        # Where neither commit has a matrix, no case is new, so each must run on both.
        self._may_be_new = not base.problem and bool(working or head.matrix or base.matrix)
        failure = base.problem and f"its matrix is not valid: {base.problem}"
        self.sides = Sides(request, checkouts, self._base, self._head, base_failure=failure)
        self._new_members: set[str] = set()
        if any(case.is_a_family or case.member for case in self.matrix.cases):
            self._list_members(base, head, Source(job_tree, job), checkouts.host)
        self._waivers = waivers_between(base_tree, head_tree, self.matrix, checkouts)

    def _match_up(self, base: Source, head: Source, of_job: Source) -> None:
        job, working, request = of_job.matrix, self._working, self._request
        assert job is not None
        self.heirs = {case.id: case for case in job.cases}  # by the working tree's id
        self._heads_own = set(self.heirs) if head.matrix else set()
        if working and job is not working:
            job = self._with_cases_of(working, job, base, head.tree)
        self.matrix = job
        self.selected = (request.select_in_other if working else request.select)(job)
        request.check_gate(() if working else self.selected)
        self._base = Contender(base, job, of_job.tree, own_harness=True)
        self._head = Contender(head, job, of_job.tree, own_harness=False)
        self.paired = self._base.own_cases  # the base's own cases, by HEAD's id

    def _list_members(self, base: Source, head: Source, job: Source, host: Host) -> None:
        """Have each built side list its own families, and then give both HEAD's members."""

        def listed(source: Source, on_side: Callable[[Case], CaseOnSide]) -> Source:
            if source.matrix is None:
                return source
            by_tags = replace(self._request, expression="").select_in_other(source.matrix)
            matrix = with_members(source.matrix, on_side, {case.id for case in by_tags})
            return replace(source, matrix=matrix)

        base, head = (listed(s, partial(self.sides.lister, n)) for n, s in enumerate((base, head)))
        users = SideSetup.of(self.matrix)
        job = head if head.matrix else listed(job, lambda case: CaseOnSide(case, users, host))
        self._match_up(base, head, job)
        known = {case.id for case in base.matrix.cases} if base.matrix else set()
        for case in self.matrix.cases:
            if case.member and (own := self.paired.get(case.id)) and own.id not in known:
                # A base that could not list the family may have this member all the same.
                is_listed = (own.family or own).id not in known
                files = [self.sides.setups[0].root / name for name in case.member["job_files"][:1]]
                if is_listed or not all(map(Path.exists, files)):
                    self._new_members.add(case.id)
        for contender, side in zip((self._base, self._head), self.sides.setups, strict=True):
            contender.take_members(side)

    def match(self, case: Case) -> Match:
        job = self._request.adjust(case)
        own = self.paired.get(job.id)
        may_be_new = (own is None and self._may_be_new) or job.id in self._new_members
        terms = Terms(self._waivers_for(job), may_be_new=may_be_new)
        if own and (changes := loosened(stricter := self._request.adjust(own), job)):
            terms = replace(terms, stricter=stricter, loosened=changes)
            job = measured_for_both(stricter, job)
        head = replace(self._head.case_for(job), id=job.id)
        if own is None and self._base.source.matrix and job.id in self._heads_own:
            return Match(None, head, terms, [])
        base, defaults = self._base.case_for(job), (self._base.defaults, self._head.defaults)
        return Match(base, head, terms, differences(base, head, defaults))

    def hints(self, case: Case) -> list[str]:
        return [
            f'if {each.section} {each.new!r} is the base\'s {each.old!r}, add was = "{each.old}" '
            "to its table, and the two will be compared"
            for each in self._renames_of(case)
        ]

    def removed(self, selected: Sequence[Case], *, is_narrowed: bool) -> list[CaseComparison]:
        """List the base's cases that the selection names, by any name, and that HEAD leaves out.

        A selection that `is_narrowed` by other means cannot be applied to the base's matrix.
        """
        if (matrix := self._base.source.matrix) is None or not matrix.is_a_file:
            return []
        on_base = set() if is_narrowed else {c.id for c in self._request.select_in_other(matrix)}
        own = [self.paired[case.id] for case in selected if case.id in self.paired]
        compared = {case.id for case in (*own, *wholes(own))}
        kept = {case.id for case in self.paired.values()}
        renames = (each for case in selected for each in self._renames_of(case))
        former = {(each.section, each.old) for each in renames if each.is_sure}
        return [
            self._as_removed(case, is_kept=case.id in kept)
            for case in matrix.cases
            if case.id not in compared
            and (
                case.id in on_base
                or former & {("workload", case.workload.name), ("engine", case.engine.name)}
            )
        ]

    def _as_removed(self, case: Case, *, is_kept: bool) -> CaseComparison:
        reason = "HEAD's selection leaves it out" if is_kept else "only the base has this case"
        accepted = waive(COMPARISON, reason, self._waivers_for(case))
        return CaseComparison(
            **case.identity(), verdict="removed", reason=reason, accepted=accepted
        )

    def _waivers_for(self, case: Case) -> list[StoredWaiver]:
        return naming(self._waivers, [case.id, *case.tags])

    def _renames_of(self, case: Case) -> list[Rename]:
        return [each for each in self._renames if getattr(case, each.section).name == each.new]

    @cached_property
    def _renames(self) -> list[Rename]:
        matrix = self._base.source.matrix
        return list(likely_renames(matrix.cases if matrix else (), self.matrix.cases))

    def _with_cases_of(self, working: Matrix, heads: Matrix, base: Source, tree: Tree) -> Matrix:
        """Add the cases that neither commit has. One that only the base has is removed."""
        self.heirs, of_base = (
            Contender(source, working, source.tree, own_harness=False).own_cases
            for source in (Source(tree, heads), base)
        )
        known = self.heirs.keys() | of_base.keys()
        extra = {case.id: case for case in working.cases if case.id not in known}
        self.heirs = self.heirs | extra
        return replace(heads, cases=(*heads.cases, *extra.values()))


def _read_head(tree: Tree, checkouts: Checkouts, working: Matrix | None) -> Source:
    if working and tree.commit is None:
        return Source(tree, working)
    is_before_the_matrix = not tree.has_matrix and checkouts.matrix_path.exists()
    return Source.read(tree) if is_before_the_matrix else Source(tree, tree.read_matrix())
