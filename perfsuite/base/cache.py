"""A folder of costly artifacts, each built once and checked before use.

Workers use it too, so it needs only the standard library.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from perfsuite.base.files import digest_files, digest_value
from perfsuite.errors import CaseError

# Takes a kind ("progress", "note", "waiting" or "resumed") and a text.
Emit = Callable[[str, str], None]

MANIFEST = "manifest.json"
WORKSPACE_MARK = ".perfsuite-workspace"
_CONTENT = "content"


@dataclass(frozen=True)
class Cache:
    folder: Path
    emit: Emit

    def fetch(self, kind: str, key: object, build: Callable[[Path], None]) -> Path:
        """The folder that `build` filled for this key, now or in an earlier run."""
        entry = self.folder / kind / digest_value(key)[:24]
        with self._locked(entry):
            if entry.exists():
                damaged = _first_damaged_file(entry)
                if damaged is None:
                    with suppress(OSError):
                        os.utime(entry)  # what was used longest ago is pruned first
                    return entry / _CONTENT
                self.emit("note", f"cache file {damaged} is damaged, so it was built again")
                shutil.rmtree(entry)
            _build_entry(entry, build)
        return entry / _CONTENT

    def workspace(self, name: str) -> Path:
        """A folder for a library's own cache. It is not checked, and is pruned as a whole."""
        with self._writing():
            (self.folder / name).mkdir(parents=True, exist_ok=True)
            (self.folder / name / WORKSPACE_MARK).touch()
        return self.folder / name

    @contextmanager
    def workspace_alone(self, name: str) -> Iterator[Path]:
        """For a library that writes its cache with no lock. Take it last."""
        with self._locked(self.workspace(name) / "writer"):
            yield self.folder / name

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CaseError(
                f"cannot write to the cache folder {self.folder}: {error.strerror}. "
                "Choose another with PERFSUITE_CACHE_DIR."
            ) from error

    @contextmanager
    def _locked(self, entry: Path) -> Iterator[None]:
        with self._writing():
            entry.parent.mkdir(parents=True, exist_ok=True)
            lock = entry.with_suffix(".lock").open("a")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.emit("waiting", f"waiting for another process to finish with {entry}")
                fcntl.flock(lock, fcntl.LOCK_EX)
                self.emit("resumed", "")
            yield


def _build_entry(entry: Path, build: Callable[[Path], None]) -> None:
    partial = entry.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)  # left by a killed builder
    content = partial / _CONTENT
    content.mkdir(parents=True)
    try:
        build(content)
        digests = {
            str(path.relative_to(content)): digest_files([path])
            for path in content.rglob("*")
            if path.is_file()
        }
        (partial / MANIFEST).write_text(json.dumps(digests))
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _first_damaged_file(entry: Path) -> Path | None:
    try:
        digests: dict[str, str] = dict(json.loads((entry / MANIFEST).read_bytes()))
    except (OSError, TypeError, ValueError):
        return entry / MANIFEST
    for name, digest in digests.items():
        path = entry / _CONTENT / name
        if not path.is_file() or digest_files([path]) != digest:
            return path
    # Bytecode that a program has left since may be cut short, and Python would load it.
    for path in (entry / _CONTENT).rglob("*.pyc"):
        if str(path.relative_to(entry / _CONTENT)) not in digests:
            path.unlink(missing_ok=True)
    return None
