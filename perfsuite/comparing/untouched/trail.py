"""All that a case reached when it ran, and whether it would reach the same in another tree."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel

from perfsuite.base.files import digest_value
from perfsuite.environments.changes import digest_of

_FOLDER = "a folder"
_MODULES = (".py", ".pyc", ".so")


class Trail(BaseModel, frozen=True):
    """What a case found wherever it looked. A path within the checkout starts at its top.

    Two runs do the same until one of them finds something else. So where all these are as they
    were, the case would leave this trail again, and need not be run to show it.
    """

    files: dict[str, str | None]  # that it opened or looked for; None where there was nothing
    listed: dict[str, str]  # folders, by all the names in them
    searched: dict[str, str]  # folders, by the names in them that could be imported
    own_files: list[str]  # its modules and native libraries
    starts_processes: bool

    @classmethod
    def read(
        cls,
        top: Path,
        *,
        files: Iterable[str],
        listed: Iterable[str],
        searched: Iterable[str],
        own_files: Iterable[str],
        starts_processes: bool,
    ) -> "Trail":
        """Note what is at these places now."""
        return cls(
            files={name: _content(top / name) for name in sorted(files)},
            listed={name: digest_value(sorted(_names_in(top / name))) for name in listed},
            searched={name: digest_value(sorted(_importable(top / name))) for name in searched},
            own_files=list(own_files),
            starts_processes=starts_processes,
        )

    def in_tree(self, top: Path) -> "Trail":
        """Give what the same places hold in another tree."""
        return self.read(top, **dict(self))


def _content(path: Path) -> str | None:
    if not path.is_file():
        return _FOLDER if path.exists() else None
    status = path.stat()
    return _digest(path.resolve(), status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=2**14)
def _digest(path: Path, *state: int) -> str | None:
    """Read a file once for all the cases, unless its `state` changes."""
    return digest_of(path)


def _names_in(folder: Path) -> set[str]:
    return set(os.listdir(folder)) - {"__pycache__"} if folder.is_dir() else set()  # noqa: PTH208


def _importable(folder: Path) -> Iterator[str]:
    for name in _names_in(folder):
        if name.endswith(_MODULES) or (name.isidentifier() and (folder / name).is_dir()):
            yield name
