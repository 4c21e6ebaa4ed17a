"""Refuses, before any work, output files that would destroy something or cannot be written."""

# os.path answers False where pathlib raises, as for a name that is too long.
# ruff: noqa: PTH110, PTH112, PTH113

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from perfsuite.errors import UsageError


def guard_outputs(written: Mapping[str, Path | None], read: Iterable[Path | str | None]) -> None:
    """Raise UsageError for a bad path in `written`, which is keyed by the option's name."""
    files = filter(os.path.isfile, filter(None, read))
    taken = {os.path.realpath(path): "which is being read" for path in files}
    for flag, path in written.items():
        if path is None:
            continue
        if os.path.isdir(path):
            raise UsageError(f"cannot write {path}: it is a folder")
        if os.path.exists(path) and not os.path.isfile(path):
            continue  # a pipe or a device
        if use := taken.get(target := os.path.realpath(path)):
            raise UsageError(f"--{flag} would overwrite {path}, {use}")
        taken[target] = f"which --{flag} writes"
        folder = next(filter(os.path.exists, Path(target).parents))
        if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
            raise UsageError(f"cannot write {path}: {folder} is not a folder that you may write to")
