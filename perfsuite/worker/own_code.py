"""Makes a side import its own checkout's code, and proves afterwards that it did.

An editable install, a .pth file or PYTHONPATH can all point at the user's working tree.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from perfsuite.worker.imports import mapped_files, module_files


class _SourceOnlyLoader(SourceFileLoader):
    """Bytecode may be stale, and only one side would have any."""

    def path_stats(self, path: str) -> dict[str, Any]:
        raise OSError("the bytecode cache is not used")


class OwnCode:
    """A finder for `sys.meta_path`."""

    def __init__(self, *, checkout: str, working_tree: str, exempt: Sequence[str]) -> None:
        self._checkout = Path(checkout).resolve()
        self._working_tree = Path(working_tree).resolve()
        self._laid_over = [Path(folder).resolve() for folder in exempt]
        self._exempt = [*self._laid_over, Path(os.__file__).parent.resolve()]

    def install(self) -> None:
        sys.path[:] = [str(self._counterpart(entry) or entry) for entry in sys.path]
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
        spec = next(filter(None, found), None)
        if spec is None or spec.origin is None or not spec.has_location:
            return spec
        if own := self._counterpart(spec.origin):
            if not own.exists():
                raise ModuleNotFoundError(f"No module named {name!r} in this checkout", name=name)
            spec = importlib.util.spec_from_file_location(name, own)
        if (
            spec
            and spec.origin
            and type(spec.loader) is SourceFileLoader
            and self._is_own(spec.origin)
        ):
            spec.loader = _SourceOnlyLoader(name, spec.origin)
        return spec

    def proof(self) -> tuple[dict[str, Any], list[str]]:
        """The top-level modules that came from the checkout and the files that should have, and
        the checkout's files that are in use."""
        own, foreign = set(), []
        used = set(filter(self._is_own, mapped_files()))
        copies = list(self._installed_copies())
        for name, file in module_files().items():
            if self._is_own(file):
                own.add(name.partition(".")[0])
                used.add(file)
            elif self._counterpart(file) or any(file in copy for copy in copies):
                foreign.append(file)
        within = sorted(os.path.relpath(os.path.realpath(file), self._checkout) for file in used)
        return {"own_modules": sorted(own), "foreign_files": foreign}, within

    def _is_own(self, file: str) -> bool:
        return _is_source_in(file, self._checkout)

    def _counterpart(self, file: str) -> Path | None:
        """Where a file of the working tree is in this side's checkout."""
        if not _is_source_in(file, self._working_tree) or self._is_own(file):
            return None
        path = Path(file).resolve()
        if any(path.is_relative_to(folder) for folder in self._exempt):
            return None
        return self._checkout / path.relative_to(self._working_tree)

    def _installed_copies(self) -> Iterator[set[str]]:
        """The files of each package that pip built from the working tree."""
        if self._checkout == self._working_tree:
            return
        for entry in sys.path:
            if any(map(Path(entry).resolve().is_relative_to, self._laid_over)):
                continue  # built from the same files as this side has
            for record in Path(entry).glob("*.dist-info/direct_url.json"):
                source = json.loads(record.read_bytes())
                built_here = f"{source['url']}/".startswith(f"{self._working_tree.as_uri()}/")
                is_copy = "dir_info" in source and not source["dir_info"].get("editable")
                if built_here and is_copy and not record.parent.name.startswith("perfsuite-"):
                    lines = record.with_name("RECORD").read_text(encoding="utf-8").splitlines()
                    yield {str(Path(entry, line.partition(",")[0])) for line in lines}


def _is_source_in(file: str, folder: Path) -> bool:
    if "site-packages" in file or "dist-packages" in file:
        return False
    return f"{os.path.realpath(file)}{os.sep}".startswith(f"{folder}{os.sep}")
