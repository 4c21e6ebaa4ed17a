"""Keeps the cache within its limit. Only what perfsuite has made there is counted or removed."""

import fcntl
import math
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from perfsuite.base.cache import WORKSPACE_MARK
from perfsuite.base.units import BYTES, parse_quantity
from perfsuite.errors import UsageError

_LIMIT_VARIABLE = "PERFSUITE_CACHE_LIMIT"
_DEFAULT_LIMIT = "50GiB"
_CLAIMS = ".claims"
_ENTRY_LOCK = re.compile(r"[0-9a-f]{24}\.lock")


@dataclass(frozen=True)
class Entry:
    path: Path
    kind: str
    size: int
    stamp: Path  # whose time is that of the last use
    lock: Path


class Claim:
    """While it is held, nothing that has been used since it was made is pruned."""

    def __init__(self, cache: Path) -> None:
        self._path = cache / _CLAIMS / os.urandom(8).hex()
        self._file: IO[str] | None = None
        with suppress(OSError):  # a case that needs the cache will say so
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("x")
            fcntl.flock(self._file, fcntl.LOCK_EX)

    def release(self) -> None:
        if self._file:
            self._path.unlink(missing_ok=True)
            self._file.close()


def chosen_limit() -> float:
    written = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_LIMIT
    try:
        return math.inf if written.lower() == "none" else parse_quantity(written, BYTES)
    except ValueError as error:
        raise UsageError(f"{_LIMIT_VARIABLE}: {error} For no limit, write none.") from None


def entries(cache: Path) -> list[Entry]:
    """Those that were used longest ago come first."""
    found = []
    for mark in cache.glob(f"*/{WORKSPACE_MARK}"):
        found.append(Entry(mark.parent, mark.parent.name, _size(mark.parent), mark, mark))
    for lock in cache.glob("*/*.lock"):
        if _ENTRY_LOCK.fullmatch(lock.name):
            paths = filter(Path.is_dir, [lock.with_suffix(""), lock.with_suffix(".partial")])
            found += [Entry(path, lock.parent.name, _size(path), path, lock) for path in paths]
    return sorted(found, key=lambda entry: _modified(entry.stamp))


def prune(cache: Path, limit: float) -> list[Entry]:
    """Returns what was removed. What a run that is going on has used stays, whatever its size."""
    if limit == math.inf:
        return []
    found, removed = entries(cache), []
    excess = sum(entry.size for entry in found) - limit
    in_use_since = _oldest_claim(cache)
    for entry in found:
        if excess <= 0:
            break
        with suppress(OSError), _locked(entry.lock):
            if _modified(entry.stamp) < in_use_since:
                shutil.rmtree(entry.path)  # if this is cut short, what is left counts as damaged
                removed.append(entry)
                excess -= entry.size
    return removed


def _oldest_claim(cache: Path) -> float:
    oldest = time.time()
    for claim in cache.glob(f"{_CLAIMS}/*"):
        try:
            with _locked(claim):
                claim.unlink()  # its process was killed
        except OSError:
            oldest = min(oldest, _modified(claim))
    return oldest


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return math.inf


def _size(folder: Path) -> int:
    total = 0
    with suppress(OSError), os.scandir(folder) as listing:  # another process may be removing it
        for each in listing:
            is_folder = each.is_dir(follow_symlinks=False)
            total += _size(Path(each)) if is_folder else each.stat(follow_symlinks=False).st_size
    return total
