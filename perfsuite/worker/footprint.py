"""What a case reads, looks for and starts, as far as Python can tell."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, TypedDict

from perfsuite.worker import import_log
from perfsuite.worker.imports import module_files

_STARTS = frozenset(
    {"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "os.forkpty", "os.exec"}
)
_LISTS = frozenset({"os.listdir", "os.scandir"})
_LOOKS = ("stat", "lstat", "access")
_IMPORT_SYSTEM = ("<frozen importlib", f"{os.sep}importlib{os.sep}metadata", "importlib_metadata")


class Footprint(TypedDict):
    opened: list[str]
    listed: list[str]
    searched: list[str]  # the folders in which Python has looked for modules
    starts_processes: bool


class Footprints:
    """Records what a case opens and starts. Its hook stays, so the process must not be timed."""

    def __init__(self, places: import_log.Places) -> None:
        self._places = places
        self._opened: set[str] = set()
        self._listed: set[str] = set()
        self._starts_processes = False
        self._libraries_start_processes = False
        sys.addaudithook(self._on_event)
        for name in _LOOKS:
            self._follow(name)

    def report(self) -> Footprint:
        import resource

        # Native code raises no event, but its children leave their page faults behind.
        has_waited = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt > 0
        unseen = has_waited and not self._libraries_start_processes
        return {
            "opened": sorted(self._opened.union(module_files().values())),
            "listed": sorted(self._listed),
            "searched": sorted(filter(os.path.isabs, map(str, sys.path_importer_cache))),
            "starts_processes": self._starts_processes or unseen,
        }

    def _follow(self, name: str) -> None:
        """Wrap an `os` function that has no audit event. A file looked for counts as opened."""
        original = getattr(os, name)

        def followed(path: Any, *arguments: Any, **keywords: Any) -> Any:
            _add(self._opened, path)
            return original(path, *arguments, **keywords)

        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in able:
                able.add(followed)
        setattr(os, name, followed)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            _add(self._opened, arguments[0])
        elif event in _LISTS:
            caller = next(_callers(), "")
            if not any(part in caller for part in (*_IMPORT_SYSTEM, import_log.__file__)):
                _add(self._listed, arguments[0] or os.curdir)
        elif event in _STARTS:
            if self._is_a_librarys_import():
                self._libraries_start_processes = True
            else:
                self._starts_processes = True

    def _is_a_librarys_import(self) -> bool:
        """Say whether a library's import is the caller, as many run `uname` or `ldconfig`."""
        for file in _callers():
            if file.startswith(_IMPORT_SYSTEM[0]):
                return True
            if self._places.is_own("", file):
                return False
        return False


def _callers() -> Iterator[str]:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code.co_filename != __file__:
            yield frame.f_code.co_filename


def _add(paths: set[str], path: Any) -> None:
    with contextlib.suppress(TypeError, OSError):  # a descriptor
        paths.add(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100
