"""The files that belong to the job, of which both sides get the same copy."""

import os
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from perfsuite.base.paths import with_slashes
from perfsuite.environments.git import list_paths


@dataclass(frozen=True)
class Harness:
    source: Path  # the matrix's folder in the tree that has the copy to use
    patterns: Sequence[str]
    job_files: Collection[str] = ()  # that the job's own keys name
    still_needed: Collection[Path] = ()  # in the tree that is written to

    def __bool__(self) -> bool:
        return bool(self.patterns or self.job_files)

    @cached_property
    def files(self) -> set[Path]:
        """Of the patterns, in the source."""
        return {self.source / n for each in self.patterns for n in _matches(self.source, each)}

    def copy_to(self, root: Path, top: Path) -> None:
        """`root` is the matrix's folder in a checkout, and nothing outside `top` is written."""
        names = [
            name for name in map(with_slashes, self.job_files) if (self.source / name).exists()
        ]
        for pattern in self.patterns:
            # Where nothing matches any more, the files have moved, and each side keeps its own.
            if current := _matches(self.source, pattern):
                names += current
                for name in set(_matches(root, pattern)) - set(current):
                    if root / name not in self.still_needed:
                        _remove(root / name)
        for name in names:
            source, target = self.source / name, Path(os.path.normpath(root / name))
            if not target.parent.resolve().is_relative_to(top) or _is_shared(source, target):
                continue
            _remove(target)
            target.parent.mkdir(parents=True, exist_ok=True)
            # A submodule, or a dataset.
            if source.is_dir() and (name in self.job_files or not source.is_symlink()):
                shutil.copytree(source, target, True, shutil.ignore_patterns(".git"))
            else:
                shutil.copy2(source, target, follow_symlinks=name in self.job_files)


def _matches(root: Path, pattern: str) -> list[str]:
    """A folder stands for all that is in it. What git ignores is shared anyway."""
    listing = ("ls-files", "-z", "-c", "-o", "--exclude-standard", "--")
    spellings = (f":({magic}){with_slashes(pattern)}" for magic in ("glob", "literal"))
    return [name for name in list_paths(root, *listing, *spellings) if os.path.lexists(root / name)]


def _is_shared(source: Path, target: Path) -> bool:
    """As a folder is that git ignores."""
    return source.is_dir() and target.resolve() == source.resolve()


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
