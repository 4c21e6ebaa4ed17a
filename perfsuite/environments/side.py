"""The code under test, and all that sets its environment apart from the user's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from perfsuite.matrix.case import Matrix

if TYPE_CHECKING:
    from perfsuite.environments.conda import Recipe
    from perfsuite.environments.pins.amendment import Amendment


@dataclass(frozen=True)
class Overrides:
    """What one side of a comparison changes in every engine's environment."""

    python: str | None = None
    requires: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Loan:
    """What a checkout has and lacks of the files that git ignores. Paths start at its top."""

    # Each data file, with the outermost ignored folder that it is in, or else with itself.
    data: dict[str, str] = field(default_factory=dict)
    # Code that it lacks, each with the changed file from which that may be made.
    withheld: dict[str, str] = field(default_factory=dict)
    too_large: list[str] = field(default_factory=list)  # folders that it lacks


@dataclass(frozen=True)
class SideSetup:
    root: Path  # the matrix file's folder
    pythonpath: Sequence[str] = ()
    overrides: Overrides = Overrides()
    # Only in a comparison: the top of this side's files, and of the user's own.
    checkout: Path | None = None
    working_tree: Path | None = None
    is_working_tree: bool = True  # or a copy of it
    failure: str | None = None  # why nothing can run on this side
    loan: Loan = field(default_factory=Loan, repr=False)
    built_from: frozenset[str] = field(default=frozenset(), repr=False)  # changed files
    recipe: "Recipe | None" = None  # from which conda or pixi makes its interpreter
    amendment: "Amendment | None" = None  # for the project's own pins

    @classmethod
    def of(cls, matrix: Matrix) -> "SideSetup":
        return cls(matrix.root, matrix.defaults.pythonpath)

    @property
    def top(self) -> Path:
        """The outermost folder of the project that the matrix is in."""
        is_inside = self.checkout and self.root.is_relative_to(self.checkout)
        return self.checkout if self.checkout and is_inside else self.root

    @property
    def import_folders(self) -> list[Path]:
        folders = [self.root / name for name in (*self.pythonpath, ".", "src")]
        if self.checkout:
            folders += [self.checkout, self.checkout / "src"]
        return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]

    @property
    def project_folders(self) -> list[Path]:
        """Where its dependency files may be: from the matrix and `pythonpath` up to the top."""
        starts = (self.root, *(self.root.joinpath(name).resolve() for name in self.pythonpath))
        folders = (folder for start in starts for folder in (start, *start.parents))
        return [folder for folder in dict.fromkeys(folders) if folder.is_relative_to(self.top)]

    def as_users(self, text: str) -> str:
        """A message with the paths that the user knows, where this is a copy of their tree."""
        is_copy = self.checkout and self.is_working_tree
        return text.replace(str(self.checkout), str(self.working_tree)) if is_copy else text

    @property
    def users_root(self) -> Path:
        """`root` in the working tree, which has the interpreters that git ignores."""
        if self.checkout and self.working_tree and self.root.is_relative_to(self.checkout):
            return self.working_tree / self.root.relative_to(self.checkout)
        return self.root
