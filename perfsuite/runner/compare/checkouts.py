"""Turns a git ref, or the working tree, into a side that workers can run."""

import dataclasses
import os
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from perfsuite.errors import CaseError, MatrixError, UsageError
from perfsuite.matrix.case import Matrix
from perfsuite.matrix.load import load_matrix
from perfsuite.runner import git
from perfsuite.runner.environment import Overrides, Side
from perfsuite.runner.process import run_to_end
from perfsuite.runner.rig import Rig
from perfsuite.runner.watchdog import Watchdog

WORKING_TREE = "."

_CODE_SUFFIXES = (".py", ".pyc", ".so", ".dylib", ".a", ".o")


@dataclass(frozen=True)
class Tree:
    """The files of one side."""

    ref: str
    commit: str | None  # None for the working tree
    top: Path
    matrix_path: Path

    def read_matrix(self) -> Matrix:
        try:
            return load_matrix(self.matrix_path)
        except MatrixError as error:
            if self.commit is None:
                raise
            raise MatrixError(str(error).replace(f"{self.top}{os.sep}", f"{self.ref}:")) from None


class Checkouts:
    """Temporary trees, which are removed however this process ends."""

    def __init__(self, matrix_path: Path, rig: Rig) -> None:
        self._matrix_path = matrix_path.parent.resolve() / matrix_path.name
        self.matrix_folder = self._matrix_path.parent
        self._rig = rig
        self.warnings: list[str] = []
        self._folders: list[Watchdog] = []

    @cached_property
    def repository(self) -> Path | None:
        for start in (self._matrix_path.parent, Path.cwd()):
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
            return Tree(ref, None, self._working_tree, self._matrix_path)
        top = self._new_folder()
        with self._rig.lock.shared():
            git.export_commit(self._working_tree, commit, top, self.warnings.append)
        return Tree(ref, commit, top, self._moved_to(top))

    def side(self, tree: Tree, matrix: Matrix, overrides: Overrides, build: str | None) -> Side:
        """Builds the tree if there is a command for it. The user's own tree is copied first."""
        top = tree.top
        if build and tree.commit is None:
            if self.repository is None:
                raise UsageError("a build command needs a git repository, to know what to copy")
            top = self._new_folder()
            with self._rig.lock.shared():
                git.copy_working_tree(self.repository, top)
        root = self._moved_to(top).parent
        root.mkdir(parents=True, exist_ok=True)
        side = Side(root, matrix.defaults.pythonpath, overrides, top, self._working_tree)
        if build:
            try:
                self._build(side, build, tree.ref)
            except CaseError as error:
                return dataclasses.replace(side, failure=str(error))
        if top != self._working_tree:
            self._link_ignored_data(top)  # after the build, which must not write through a link
        return side

    def close(self) -> None:
        while self._folders:
            self._folders.pop().close()

    @property
    def _working_tree(self) -> Path:
        return self.repository or self._matrix_path.parent

    def _moved_to(self, top: Path) -> Path:
        """The matrix file's place in another tree. One outside the repository serves all."""
        if not self._matrix_path.is_relative_to(self._working_tree):
            return self._matrix_path
        return top / self._matrix_path.relative_to(self._working_tree)

    def _new_folder(self) -> Path:
        parent = self._rig.cache_dir / "checkouts"  # not /tmp, which may be held in memory
        try:
            parent.mkdir(parents=True, exist_ok=True)
            self._folders.append(Watchdog(parent))
        except OSError as error:
            raise UsageError(
                f"cannot write to the cache folder {parent}: {error.strerror}"
            ) from error
        return self._folders[-1].folder

    def _build(self, side: Side, command: str, ref: str) -> None:
        self._rig.progress(f"building {ref}")
        programs = str(Path(side.overrides.python or sys.executable).parent)
        env = {**os.environ, **side.overrides.env}
        env["PATH"] = os.pathsep.join([programs, env.get("PATH", os.defpath)])
        with self._rig.lock.shared():
            run_to_end(
                ["/bin/sh", "-c", command], cwd=side.root, env=env, doing=f"the build of {ref}"
            )

    def _link_ignored_data(self, top: Path) -> None:
        """Large models are often ignored by git. Ignored code is never shared: it is HEAD's."""
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        linked = []
        for name in git.list_paths(self._working_tree, *listing):
            source, target = self._working_tree / name, top / name
            hidden = source.name.startswith(".") or source.name.endswith(".egg-info")
            absent = target.parent.resolve().is_relative_to(top) and not os.path.lexists(target)
            if absent and not hidden and not top.is_relative_to(source) and not _holds_code(source):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.symlink_to(source)
                linked.append(name)
        if linked:
            shown = ", ".join(linked[:5]) + (", ..." if len(linked) > 5 else "")
            self.warnings.append(f"git ignores {shown}, so both sides read the working tree's copy")


def _holds_code(path: Path) -> bool:
    files = path.rglob("*") if path.is_dir() else [path]
    return any(not set(file.suffixes).isdisjoint(_CODE_SUFFIXES) for file in files)
