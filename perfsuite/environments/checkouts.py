"""Turns a git ref, or the working tree, into a side that workers can run."""

import dataclasses
import os
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

from perfsuite.base.text import decode_text
from perfsuite.environments import export, git
from perfsuite.environments.build import Build
from perfsuite.environments.changes import changed_files
from perfsuite.environments.harness import Harness
from perfsuite.environments.ignored import IgnoredFiles
from perfsuite.environments.lending import Lender
from perfsuite.environments.side import Loan, Overrides, SideSetup
from perfsuite.errors import CaseError, MatrixError, UsageError
from perfsuite.host.host import Host
from perfsuite.matrix.case import Matrix, wholes
from perfsuite.matrix.load import load_matrix
from perfsuite.matrix.tables import Defaults

WORKING_TREE = "."


@dataclass(frozen=True)
class Tree:
    """The files of one side."""

    ref: str
    commit: str | None  # None for the working tree
    top: Path
    matrix_path: Path
    given: Matrix | None = None  # by a command line, in place of a file

    @property
    def has_matrix(self) -> bool:
        return self.given is not None or self.matrix_path.exists()

    @property
    def root(self) -> Path:
        return self.matrix_path.parent

    def read_matrix(self) -> Matrix:
        if self.given:
            return dataclasses.replace(self.given, cases=wholes(self.given.cases))
        try:
            return load_matrix(self.matrix_path)
        except MatrixError as error:
            if self.commit is None:
                raise
            raise MatrixError(str(error).replace(f"{self.top}{os.sep}", f"{self.ref}:")) from None


class Checkouts:
    """Each side gets a tree of its own, the working tree too, which lasts as long as the host."""

    def __init__(self, matrix_path: Path, host: Host, given: Matrix | None = None) -> None:
        self.given = given
        self.matrix_path = matrix_path.parent.resolve() / matrix_path.name
        self.matrix_folder = self.matrix_path.parent
        self.host = host
        self.warnings: list[str] = []
        self._changed_files = cache(changed_files)

    @cached_property
    def repository(self) -> Path | None:
        for start in (self.matrix_path.parent, Path.cwd()):
            if top := git.ask_git(start, "rev-parse", "--show-toplevel"):
                return Path(top).resolve()
        return None

    def resolve(self, ref: str) -> str | None:
        """The commit, or None for the working tree."""
        if ref == WORKING_TREE:
            return None
        if self.repository is None:
            raise UsageError(f"there is no file {ref!r}, and no git repository here to look in")
        return git.resolve_commit(self.repository, ref)

    def tree(self, ref: str) -> Tree:
        commit = self.resolve(ref)
        if commit is None:
            return Tree(ref, None, self._working_tree, self.matrix_path, self.given)
        top = self._new_folder()
        try:
            with self.host.lock.shared():
                warn = self.warnings.append
                export.export_commit(self._working_tree, commit, top, warn, self._timeout)
        except CaseError as error:
            raise UsageError(f"{ref} cannot be checked out: {error}") from error
        return Tree(ref, commit, top, self._matrix_in(top), self.given)

    def lay_out(
        self, tree: Tree, defaults: Defaults, overrides: Overrides, harness: Harness | None = None
    ) -> SideSetup:
        """A side with the files that git has or would add. `complete` must follow."""
        if self.repository is None:
            return SideSetup(tree.root, defaults.pythonpath, overrides, tree.top, tree.top)
        top, root = tree.top, tree.root
        with self.host.lock.shared():
            if tree.commit is None:
                top = self._new_folder()
                root = self._moved_to(top).parent
                export.copy_working_tree(self.repository, top, self._lender)
            root.mkdir(parents=True, exist_ok=True)
            if harness and harness.source != tree.root and root.is_relative_to(top):
                harness.copy_to(root, top)
            export.repoint_links(top, self.repository)
        return SideSetup(
            root, defaults.pythonpath, overrides, top, self.repository, not tree.commit
        )

    def complete(self, side: SideSetup, tree: Tree, build: Build | None = None) -> SideSetup:
        """Builds the side, and then lends it the ignored files that the build has not made."""
        if self.repository is None or side.checkout is None:
            if build:
                raise UsageError("a build command needs a git repository, to know what to copy")
            return side
        with self.host.lock.shared():
            try:
                built_from = build.run(side, tree.ref) if build else frozenset()
            except CaseError as error:
                return dataclasses.replace(side, failure=str(error))
            loan = self._lend_ignored_files(tree, side.checkout, is_built=bool(build))
        return dataclasses.replace(side, loan=loan, built_from=built_from)

    def changed_files(self, one: Tree, other: Tree) -> list[str]:
        commits = [tree.commit for tree in (one, other) if tree.commit]
        return (
            self._changed_files(self._working_tree, self._lender.cache, *commits) if commits else []
        )

    @cached_property
    def _lender(self) -> Lender:
        return self.host.shared(partial(Lender, self.host.cache_dir.resolve()))

    @cached_property
    def _timeout(self) -> float:
        """A commit's own matrix cannot be read until it is checked out."""
        try:
            return longest_timeout(self.tree(WORKING_TREE).read_matrix())
        except MatrixError:
            return Defaults().timeout

    @property
    def _working_tree(self) -> Path:
        return self.repository or self.matrix_path.parent

    def _moved_to(self, top: Path) -> Path:
        """The matrix file's place in another tree. One outside the repository serves all."""
        if not self.matrix_path.is_relative_to(self._working_tree):
            return self.matrix_path
        return top / self.matrix_path.relative_to(self._working_tree)

    def _matrix_in(self, top: Path) -> Path:
        """Follows a matrix whose folder has moved since."""
        usual = self._moved_to(top)
        if usual.exists():
            return usual
        names = git.list_paths(top, "ls-files", "-z", "--", f":(glob)**/{usual.name}")
        gone = [top / name for name in names if not (self._working_tree / name).exists()]
        return gone[0] if len(gone) == 1 else usual

    def _new_folder(self) -> Path:
        try:
            top = self.host.new_folder() / (self._working_tree.name or "checkout")
        except (CaseError, OSError) as error:
            raise UsageError(str(error)) from error
        top.mkdir()
        return top

    def _lend_ignored_files(self, tree: Tree, top: Path, *, is_built: bool) -> Loan:
        changed = self.changed_files(tree, self.tree(WORKING_TREE))
        matrices = filter(Path.is_file, (tree.matrix_path, self.matrix_path))
        text = "".join(decode_text(path.read_bytes()) for path in matrices)
        text += repr([case.workload.options for case in self.given.cases]) if self.given else ""
        loan = IgnoredFiles(self._working_tree, top, changed, text, self._lender).lend(
            is_built=is_built
        )
        export.link_neighbours(top, self._working_tree)
        return loan


def longest_timeout(matrix: Matrix) -> float:
    """For what serves all the cases, such as a build."""
    return max((case.settings.timeout for case in matrix.cases), default=matrix.defaults.timeout)
