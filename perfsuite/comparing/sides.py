"""The two sides of a comparison, ready to run, and what each runs for a case."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from perfsuite.base.files import digest_value
from perfsuite.comparing.account.ledger import Ledger
from perfsuite.comparing.account.unapplied import UnappliedFiles
from perfsuite.comparing.contender import Contender, Source
from perfsuite.comparing.factory_files import lacking_factory_files
from perfsuite.comparing.pins import Pins, in_own_environments
from perfsuite.comparing.request import Request
from perfsuite.comparing.terms import Terms
from perfsuite.comparing.waivers import waivers_between
from perfsuite.environments.changes import describe_tree
from perfsuite.environments.checkouts import WORKING_TREE, Checkouts, Tree
from perfsuite.environments.environment import interpreter_of
from perfsuite.environments.packages import package_changes
from perfsuite.environments.pins.files import Listed
from perfsuite.environments.side import Side
from perfsuite.errors import CaseError
from perfsuite.matrix.case import Case, Matrix
from perfsuite.matrix.loosened import loosened
from perfsuite.matrix.sides import differences
from perfsuite.matrix.waivers import naming
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.observations import Observations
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
        head, job_tree = self._read_head(head_tree, checkouts, working), head_tree
        job = None if fixed else head.matrix
        if job is None:
            job_tree = checkouts.tree(WORKING_TREE)
            job = working or job_tree.read_matrix()
        self.heirs = {case.id: case for case in job.cases}  # by the working tree's id
        self._heads_own = {case.id for case in head.matrix.cases} if head.matrix else set()
        if working and job is not working:
            job = self._with_cases_of(working, job, base, head_tree)
        self.matrix = job
        # Before any build, so that a wrong selection is refused at once.
        self.selected = (request.select_in_other if working else request.select)(job)
        request.check_gate(() if working else self.selected)
        # Where neither commit has a matrix, no case is new, so each must run on both.
        self._all_must_run = not (working or head.matrix or base.matrix)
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
            side.label(
                tree.commit, None if tree.commit else describe_tree(tree.top, self._host.cache_dir)
            )
            for side, tree in ((request.base, base_tree), (request.head, head_tree))
        ]
        trees = [base_tree, head_tree]
        lacking = [] if head.matrix else lacking_factory_files(job, job_tree, trees)
        sides = self._set_up(checkouts, lacking)
        if base.problem and not fixed:
            sides[0] = replace(sides[0], failure=f"its matrix is not valid: {base.problem}")
        self._pins = Pins(sides, self._pin_lists, self._host)
        self.ledger = self._host.shared(partial(self._open_ledger, sides, trees))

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
        terms = Terms(
            self.waivers_for(job), on_trial=own is None and not (is_invalid or self._all_must_run)
        )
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
        """May load the case, to see whether a side can do without a package."""

        def on_side(index: int, case: Case) -> CaseOnSide:
            return CaseOnSide(case, self._pins.side_for(index, case), self._host)

        return on_side(0, match.base) if match.base else None, on_side(1, match.head)

    def package_changes(self, base: Observations, head: Observations) -> list[PackageChange]:
        with contextlib.suppress(CaseError):  # the case reports it
            old, new = (each.subject.environment() for each in (base, head))
            overrides = [each.subject.side.overrides.env for each in (base, head)]
            paths = [each.subject.case.engine.options.get("env", {}) for each in (base, head)]
            if (old.python, overrides[0], paths[0]) != (new.python, overrides[1], paths[1]):
                before, after = (interpreter_of(each, self._host) for each in (old, new))
                return package_changes(before, after, base.imported | head.imported)
        return []

    @property
    def _pin_lists(self) -> list[Listed]:
        return [self._base.defaults.pins, self._head.defaults.pins]

    def _set_up(self, checkouts: Checkouts, lacking: Sequence[str]) -> list[Side]:
        pairs = [(self._base, self._request.base), (self._head, self._request.head)]
        sides = [each.lay_out(checkouts, wanted.overrides, lacking) for each, wanted in pairs]
        builds = [each.build(wanted) for each, wanted in pairs]
        builds = in_own_environments(builds, sides, self._pin_lists, self.matrix, self._host)
        return [
            checkouts.complete(
                side, each.source.tree, build and replace(build, changed=self.changed_files)
            )
            for side, (each, _), build in zip(sides, pairs, builds, strict=True)
        ]

    def _open_ledger(self, sides: Sequence[Side], trees: Sequence[Tree]) -> Ledger:
        applied = dict.fromkeys(sides[0].built_from | sides[1].built_from, "build")
        applied |= dict.fromkeys(self._pins.files | self._pins.recipe_files, "environment")
        applied |= {os.path.relpath(tree.matrix_path, tree.top): "matrix" for tree in trees}
        # Where the matrices name the dependency files, no other counts.
        changed = self.changed_files if None in self._pin_lists else []
        unapplied = UnappliedFiles(changed, self._pins.files, sides)
        factories = self._head.factory_files() | self._base.factory_files()
        return Ledger(
            self.changed_files, sides, applied=applied, factories=factories, unapplied=unapplied
        )

    def _read_head(self, tree: Tree, checkouts: Checkouts, working: Matrix | None) -> Source:
        if working and tree.commit is None:
            return Source(tree, working)
        is_before_the_matrix = not tree.matrix_path.exists() and checkouts.matrix_path.exists()
        if self._request.job_is_fixed or is_before_the_matrix:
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
