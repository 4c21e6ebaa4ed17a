"""Gives checkouts the user's files that git does not have, so that no write reaches the user's."""

import contextlib
import os
import shutil
from pathlib import Path

from perfsuite.base.onnx_files import with_external_data
from perfsuite.errors import UsageError
from perfsuite.host.write_guard import WriteGuard

_MOST_BYTES_COPIED = 2**25  # of one file
_MOST_BYTES_COPIED_IN_ALL = 2**28


class Lender:
    """A small file is copied. A large one is linked, and is copied when something writes to it."""

    def __init__(self, cache: Path) -> None:
        self.cache = cache  # which holds the checkouts, and so is never lent
        self._bytes_copied = 0
        self._has_linked = False
        self._guard = WriteGuard()
        self.close = self._guard.close

    def lend(self, source: Path, target: Path) -> None:
        """`source` is a regular file. One that the user cannot read is of no use to a side."""
        if not os.access(source, os.R_OK):
            return
        size = source.stat().st_size
        is_large = size > _MOST_BYTES_COPIED or self._bytes_copied > _MOST_BYTES_COPIED_IN_ALL
        target.parent.mkdir(parents=True, exist_ok=True)
        # A module that was a link would be taken for the working tree's.
        if (
            is_large
            and source.suffix != ".py"
            and (self._guard.protect(source, target) or not os.access(source, os.W_OK))
        ):
            _link(source, target)
            self._has_linked = True
        else:
            self._bytes_copied += size
            copy_file(source, target)

    def unlink_external_data(self, top: Path) -> None:
        """ONNX's readers refuse a symbolic link, and a hard one spoils the user's file too."""
        models = list(top.rglob("*.onnx")) if self._has_linked else []
        for model in (each for each in models if each.is_file() and each.stat().st_size):
            for file in with_external_data(model)[1:]:
                is_linked = file.is_symlink() or file.stat().st_nlink > 1
                if is_linked and file.parent.resolve().is_relative_to(top):
                    partial = file.with_name(f".{file.name}.partial")
                    copy_file(file, partial)
                    partial.replace(file)


def copy_file(source: Path, target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target)
    except OSError as error:
        raise UsageError(f"cannot copy {source} into a checkout: {error.strerror}") from error


def _link(source: Path, target: Path) -> None:
    """A hard link is better, as a program that resolves its path then stays in the checkout."""
    with contextlib.suppress(OSError):
        return target.hardlink_to(source)
    return target.symlink_to(source)
