"""The two sides of a comparison, ready to run, and what each runs for a case."""

import contextlib
import dataclasses
import re
from dataclasses import dataclass, replace

from perfsuite.base.files import digest_value
from perfsuite.comparing.contender import Contender, Source
from perfsuite.comparing.pins import Pins
from perfsuite.comparing.request import Request
from perfsuite.comparing.terms import Terms
from perfsuite.comparing.waivers import waivers_between
from perfsuite.environments.checkouts import WORKING_TREE, Checkouts, Tree
from perfsuite.environments.environment import environment_for
from perfsuite.environments.packages import package_changes
from perfsuite.errors import CaseError
from perfsuite.matrix.case import Case, Matrix
from perfsuite.matrix.loosened import loosened
from perfsuite.matrix.sides import differences
from perfsuite.matrix.waivers import naming
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.provenance import describe_tree
from perfsuite.results.comparison import Difference, PackageChange
from perfsuite.results.records import StoredWaiver

_MODEL_FILE = re.compile(
    r".*\.(onnx([._]data)?|ort|safetensors|gguf|pt[h2]?|ckpt|bin|plan|engine|trt|vmfb|tflite|pb|h5"
    r"|keras|joblib|pkl)"
)


@dataclass(frozen=True)
class Match:
    """One case, as each side runs it."""

    base: Case | None
    head: Case
    terms: Terms
    differences: list[Difference]

    @property
    def basis(self) -> str:
        """Equal where an earlier verdict on the same code still stands."""
        cases = filter(None, [self.base, self.head, self.terms.stricter])
        facts = [
            [c.workload.options, c.engine.options, c.budget, dataclasses.asdict(c.settings)]
            for c in cases
        ]
        return digest_value([facts, [each.model_dump() for each in self.terms.waivers]])[:16]


class Sides:
    def __init__(
        self, request: Request, checkouts: Checkouts, working: Matrix | None = None
    ) -> None:
        """`working` is the working tree's matrix, which serves where HEAD's lacks a case."""
        self._request, self._host = request, checkouts.host
        base_tree, head_tree = (checkouts.tree(s.ref) for s in (request.base, request.head))
        base, fixed = Source.read(base_tree), request.job_is_fixed
        head, job_tree = self._read_head(head_tree, working), head_tree
        job = None if fixed else head.matrix
        if job is None:
            assert working is not None
            job, job_tree = working, checkouts.tree(WORKING_TREE)
        self.heirs = {case.id: case for case in job.cases}  # by the working tree's id
        self._heads_own = {case.id for case in head.matrix.cases} if head.matrix else set()
        if working and job is not working:
            job = self._with_cases_of(working, job, base, head_tree)
        self.matrix = job
        # Before any build, so that a wrong selection is refused at once.
        self.selected = (request.select_in_other if working else request.select)(job)
        request.check_gate(() if working else self.selected)
        self._base = Contender(base, job, job_tree, own_harness=not fixed)
        self._head = Contender(head, job, job_tree, own_harness=False)
        self.waivers: list[StoredWaiver] = []
        if not fixed:
            self.waivers = waivers_between(base_tree, head_tree, job, checkouts)
        self.changed_files = checkouts.changed_files(base_tree, head_tree)
        self.model_files = list(filter(_MODEL_FILE.fullmatch, self.changed_files))
        builders = (request.base, request.head, self._base.defaults, self._head.defaults)
        self.are_built = any(each.build for each in builders)
        self.labels = [
            side.label(tree.commit, None if tree.commit else describe_tree(tree.top))
            for side, tree in ((request.base, base_tree), (request.head, head_tree))
        ]
        # The base first, as it copies files that HEAD's build may change.
        sides = [self._base.side(checkouts, request.base), self._head.side(checkouts, request.head)]
        if base.problem and not fixed:
            sides[0] = replace(sides[0], failure=f"its matrix is not valid: {base.problem}")
        self._pins = Pins(sides, [self._base.defaults.pins, self._head.defaults.pins], self._host)
        self._packages: dict[tuple[int, int], list[PackageChange]] = {}

    @property
    def base_matrix(self) -> Matrix | None:
        return self._base.source.matrix

    @property
    def paired(self) -> dict[str, Case]:
        """The base's own cases, by HEAD's id."""
        return self._base.own_cases

    def match(self, case: Case) -> Match:
        job, fixed = self._request.adjust(case), self._request.job_is_fixed
        own, head = self.paired.get(job.id), self._head.case_for(job)
        head = replace(head, id=job.id)
        is_invalid = self._base.source.problem is not None and not fixed
        terms = Terms(self.waivers_for(job), on_trial=own is None and not is_invalid)
        if own is None and self.base_matrix and job.id in self._heads_own and not fixed:
            return Match(None, head, terms, [])
        if own and not fixed:
            stricter = self._request.adjust(own)
            if changes := loosened(stricter, job):
                terms = replace(terms, stricter=stricter, loosened=changes)
        base = self._base.case_for(job)
        defaults = self._base.defaults, self._head.defaults
        return Match(base, head, terms, differences(base, head, defaults))

    def waivers_for(self, case: Case) -> list[StoredWaiver]:
        return naming(self.waivers, [case.id, *case.tags])

    def subjects(self, match: Match) -> tuple[CaseOnSide | None, CaseOnSide]:
        """May run the case once, to see which pins matter to it."""
        base, head = self._pins.sides_for([match.base, match.head])
        on_base = CaseOnSide(match.base, base, self._host) if match.base else None
        return on_base, CaseOnSide(match.head, head, self._host)

    def package_changes(self, base: CaseOnSide, head: CaseOnSide) -> list[PackageChange]:
        with contextlib.suppress(CaseError), self._host.lock.shared():  # the case reports it
            old, new = (
                environment_for(each.side, each.case.engine, self._host) for each in (base, head)
            )
            if (key := (id(old), id(new))) not in self._packages:  # the host keeps them
                self._packages[key] = package_changes(old, new)
            return self._packages[key]
        return []

    def _read_head(self, tree: Tree, working: Matrix | None) -> Source:
        if working and tree.commit is None:
            return Source(tree, working)
        if working and (self._request.job_is_fixed or not tree.matrix_path.exists()):
            return Source.read(tree)
        return Source(tree, tree.read_matrix())

    def _with_cases_of(self, working: Matrix, heads: Matrix, base: Source, tree: Tree) -> Matrix:
        """Adds the cases that neither commit has. One that only the base has is removed."""
        self.heirs, of_base = (
            Contender(source, working, source.tree, own_harness=False).own_cases
            for source in (Source(tree, heads), base)
        )
        known = self.heirs.keys() | of_base.keys()
        extra = {case.id: case for case in working.cases if case.id not in known}
        self.heirs = self.heirs | extra
        return replace(heads, cases=(*heads.cases, *extra.values()))
