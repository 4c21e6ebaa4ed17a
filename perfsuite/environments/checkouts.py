"""Turns a git ref, or the working tree, into a side that workers can run."""

import dataclasses
import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from perfsuite.base.cache import Cache
from perfsuite.base.log import log
from perfsuite.base.text import decode_text
from perfsuite.base.variables import NO_TELEMETRY
from perfsuite.environments import export, git
from perfsuite.environments.environment import Overrides, Side, default_interpreter, log_event
from perfsuite.environments.harness import Harness
from perfsuite.environments.ignored import IgnoredFiles
from perfsuite.errors import CaseError, MatrixError, UsageError
from perfsuite.host.host import Host
from perfsuite.host.process import run_to_end
from perfsuite.host.watchdog import Watchdog
from perfsuite.matrix.case import Matrix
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

    @property
    def root(self) -> Path:
        return self.matrix_path.parent

    def read_matrix(self) -> Matrix:
        try:
            return load_matrix(self.matrix_path)
        except MatrixError as error:
            if self.commit is None:
                raise
            raise MatrixError(str(error).replace(f"{self.top}{os.sep}", f"{self.ref}:")) from None


class Checkouts:
    """Temporary trees, which are removed however this process ends."""

    def __init__(self, matrix_path: Path, host: Host) -> None:
        self.matrix_path = matrix_path.parent.resolve() / matrix_path.name
        self.matrix_folder = self.matrix_path.parent
        self.host = host
        self.warnings: list[str] = []
        self._folders: list[Watchdog] = []
        self._changed_files = cache(git.changed_files)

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
            return Tree(ref, None, self._working_tree, self.matrix_path)
        top = self._new_folder()
        with self.host.lock.shared():
            export.export_commit(self._working_tree, commit, top, self.warnings.append)
        return Tree(ref, commit, top, self._matrix_in(top))

    def side(
        self,
        tree: Tree,
        defaults: Defaults,
        overrides: Overrides,
        build: str | None = None,
        harness: Harness | None = None,
        timeout: float | None = None,
    ) -> Side:
        """Builds the tree if there is a command for it. The user's own tree is copied first."""
        build = build or defaults.build
        if harness and (harness.source == tree.root or not tree.root.is_relative_to(tree.top)):
            harness = None
        top, root = tree.top, tree.root
        if (build or harness) and tree.commit is None:
            if self.repository is None:
                raise UsageError("a build command needs a git repository, to know what to copy")
            top = self._new_folder()
            with self.host.lock.shared():
                export.copy_working_tree(self.repository, top)
            root = self._moved_to(top).parent
        root.mkdir(parents=True, exist_ok=True)
        side = Side(root, defaults.pythonpath, overrides, top, self._working_tree)
        if top == self._working_tree:
            return side
        with self.host.lock.shared():
            if harness:
                harness.copy_to(root, top)
            export.repoint_links(top, self._working_tree)
            try:
                if build:
                    _build(side, build, tree.ref, timeout or defaults.timeout)
            except CaseError as error:
                return dataclasses.replace(side, failure=str(error))
            # After the build, which must not write through a link.
            withheld = self._lend_ignored_files(tree, top, is_built=bool(build))
        return dataclasses.replace(side, withheld=withheld)

    def changed_files(self, one: Tree, other: Tree) -> list[str]:
        commits = [tree.commit for tree in (one, other) if tree.commit]
        return self._changed_files(self._working_tree, *commits) if commits else []

    def close(self) -> None:
        self._changed_files.cache_clear()
        while self._folders:
            self._folders.pop().close()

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
        try:  # not in /tmp, which may be held in memory
            parent = Cache(self.host.cache_dir, log_event).workspace("checkouts")
            self._folders.append(Watchdog(parent))
        except (CaseError, OSError) as error:
            raise UsageError(str(error)) from error
        top = self._folders[-1].folder / (self._working_tree.name or "checkout")
        top.mkdir()
        return top

    def _lend_ignored_files(self, tree: Tree, top: Path, *, is_built: bool) -> dict[str, str]:
        """Returns those that were withheld."""
        changed = self._changed_files(self._working_tree, tree.commit) if tree.commit else []
        matrix = tree.matrix_path.read_bytes() if tree.matrix_path.is_file() else b""
        ignored = IgnoredFiles(self._working_tree, top, changed, decode_text(matrix))
        if lent := ignored.lend(is_built=is_built):
            shown = ", ".join(lent[:5]) + (", ..." if len(lent) > 5 else "")
            self.warnings.append(f"git ignores {shown}, so both sides read the working tree's copy")
        export.link_neighbours(top, self._working_tree)
        return ignored.withheld


def _build(side: Side, command: str, ref: str, timeout: float) -> None:
    log.info("building %s", ref)
    programs = str(Path(side.overrides.python or default_interpreter()).parent)
    env = {**NO_TELEMETRY, **git.outside_hooks(), **side.overrides.env}
    env["PATH"] = os.pathsep.join([programs, env.get("PATH", os.defpath)])
    doing = f"the build of {ref}"
    run_to_end(["/bin/sh", "-c", command], cwd=side.root, env=env, doing=doing, timeout=timeout)
