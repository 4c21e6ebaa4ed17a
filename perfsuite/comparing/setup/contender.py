"""One side of a comparison: its tree, its own matrix, and how it runs the common job."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from perfsuite.comparing.request import SideRequest
from perfsuite.comparing.setup.factories import Factory, find_factory
from perfsuite.comparing.setup.lacking_files import lacking_helpers
from perfsuite.environments.build import Build
from perfsuite.environments.checkouts import Checkouts, Tree, longest_timeout
from perfsuite.environments.harness import Harness
from perfsuite.environments.side import Overrides, SideSetup
from perfsuite.errors import MatrixError
from perfsuite.matrix.case import Case, Matrix, wholes
from perfsuite.matrix.pairing import pair_cases
from perfsuite.matrix.sides import as_shipped, is_same_job


@dataclass(frozen=True)
class Source:
    """A tree, and the matrix in it."""

    tree: Tree
    matrix: Matrix | None
    problem: str | None = None  # with a matrix that is there and is not valid

    @classmethod
    def read(cls, tree: Tree) -> "Source":
        try:
            return cls(tree, tree.read_matrix() if tree.has_matrix else None)
        except MatrixError as error:
            return cls(tree, None, str(error))


class Contender:
    """One commit's part in a job: its own options and code, with the job's inputs and harness."""

    def __init__(self, own: Source, job: Matrix, job_tree: Tree, *, own_harness: bool) -> None:
        """Set the side up to do the work of `job`, with the harness files of `job_tree`."""
        self.source = own
        self.job, self.job_tree = job, job_tree
        self.defaults = (own.matrix or job).defaults
        patterns = (self.defaults if own_harness else job.defaults).harness
        is_job = own.tree.root == job_tree.root
        self._harness = Harness(job_tree.root, () if is_job else patterns)
        self._own_folders, self._job_folders = (
            SideSetup(tree.root, each.pythonpath, checkout=tree.top).import_folders
            for tree, each in ((own.tree, self.defaults), (job_tree, job.defaults))
        )
        self._own_factory = cache(lambda name: name and find_factory(name, self._own_folders))
        self._job_factory = cache(lambda name: name and find_factory(name, self._job_folders))

    @cached_property
    def own_cases(self) -> dict[str, Case]:
        """Map the id of each of the job's cases to this side's own definition, if it has one."""
        matrix = self.source.matrix
        return pair_cases(matrix.cases, self.job.cases, self._is_same_job) if matrix else {}

    def case_for(self, job: Case) -> Case:
        """Return the case as this side runs it, or the job's if its own matrix lacks it."""
        own = self.own_cases.get(job.id)
        if own is None:
            return job
        case = as_shipped(own, job)
        if factory := self._harness_factory(own, job):
            mine, theirs = (each.workload.options for each in (case, job))
            params = factory.params_from(mine.get("params", {}), theirs.get("params", {}))
            options = {**mine, "factory": theirs["factory"], "params": params}
            if not params:
                del options["params"]
            case = replace(case, workload=replace(case.workload, options=options))
        return case

    def lay_out(
        self, checkouts: Checkouts, overrides: Overrides, lacking: Sequence[str] = ()
    ) -> SideSetup:
        """Lay out the side's tree, under the harness and the working tree's `lacking` files."""
        job_files = {name for case in wholes(self.job.cases) for name in case.workload.job_files}
        needed = set()
        for job in self.job.cases:
            own = self.own_cases.get(job.id)
            factory = own and self._own_factory(_factory_name(own))
            if own and factory and not self._harness_factory(own, job):
                needed.add(factory.file)
        harness = replace(self._harness, job_files=job_files, still_needed=needed)
        side = checkouts.lay_out(self.source.tree, self.defaults, overrides, harness)
        if lacking and self.source.tree.commit:
            Harness(checkouts.matrix_folder, (), lacking).copy_to(side.root, side.top)
        return side

    def take_members(self, side: SideSetup) -> None:
        """Lay the files of the job's members over a built side, with new files that they need."""
        names = {
            name for case in self.job.cases if case.member for name in case.member["job_files"]
        }
        if names and side.checkout and self.source.tree.root != self.job_tree.root:
            names.update(lacking_helpers(names, self.job_tree, side.checkout))
            Harness(self.job_tree.root, (), names).copy_to(side.root, side.checkout)

    def build(self, wanted: SideRequest) -> Build | None:
        command = wanted.build or self.defaults.build
        return Build(command, longest_timeout(self.job)) if command else None

    def factory_files(self) -> set[str]:
        """Return the factory files of all its cases, selected or not, from its tree's top."""
        cases = (self.source.matrix or self.job).cases
        found = filter(None, (self._own_factory(_factory_name(case)) for case in cases))
        return {os.path.relpath(factory.file, self.source.tree.top) for factory in found}

    def _harness_factory(self, own: Case, job: Case) -> Factory | None:
        """Return the job's factory, if both it and this side's are in harness files."""
        if not self._harness.patterns:
            return None
        mine, theirs = self._own_factory(_factory_name(own)), self._job_factory(_factory_name(job))
        both = (
            mine
            and theirs
            and mine.file in self._own_harness
            and theirs.file in self._harness.files
        )
        return theirs if both else None

    @cached_property
    def _own_harness(self) -> set[Path]:
        return replace(self._harness, source=self.source.tree.root).files

    def _is_same_job(self, own: Case, job: Case) -> bool:
        if not _factory_name(job):
            return is_same_job(own, job, None)
        factories = self._job_factory(_factory_name(job)), self._own_factory(_factory_name(own))
        unset = {k: v for each in factories if each for k, v in each.defaults.items()}
        return is_same_job(own, job, unset)


def _factory_name(case: Case) -> str | None:
    return case.workload.options.get("factory")
