"""Refuses, before any work, output files that would destroy something or cannot be written."""

# os.path answers False where pathlib raises, as for a name that is too long.
# ruff: noqa: PTH110, PTH112, PTH113

import os
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from perfsuite.errors import UsageError

_WRITTEN = ("json", "html", "markdown", "csv")
_READ = ("base", "head", "log", "durations", "matrix")


def guard_outputs(arguments: Namespace, also_read: Iterable[Path] = ()) -> None:
    given = vars(arguments)
    read = [*also_read, *given.get("files", ()), *filter(None, map(given.get, _READ))]
    taken = {os.path.realpath(path): "which is being read" for path in read if os.path.isfile(path)}
    for flag in filter(given.get, _WRITTEN):
        path = given[flag]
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
