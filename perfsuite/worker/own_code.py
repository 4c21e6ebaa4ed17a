"""Makes a side import its own checkout's code, in any process, and then proves that it did."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from perfsuite.worker.children.perfsuite_redirect import Redirect
from perfsuite.worker.imports import mapped_files, module_files


class OwnCode:
    """Redirects imports to the side's checkout from the moment it is made, and reports on them."""

    def __init__(
        self, *, checkout: str, working_tree: str, exempt: Sequence[str], is_working_tree: bool
    ) -> None:
        """Start redirecting. `is_working_tree` means the checkout copies the working tree."""
        self._redirect = Redirect(checkout, working_tree, *exempt)
        self._is_working_tree = is_working_tree
        self._log = Path(os.devnull)
        self._redirect.install()

    def follow_descendants(self, scratch: Path) -> None:
        self._log = scratch / "imports"
        self._log.touch()
        self._redirect.hand_down(str(self._log))

    def proof(self) -> tuple[dict[str, Any], list[str]]:
        """Say which modules came from the checkout, and which files should have and did not.

        Also list the checkout's files that are in use.
        """
        is_own, own, foreign = self._redirect.is_own, set(), []
        used = set(filter(is_own, mapped_files()))
        copies = set(self._installed_copies())
        for name, file in self._modules():
            if is_own(file):
                own.add(name.partition(".")[0])
                used.add(file)
            elif file in copies or self._redirect.counterpart(file):
                foreign.append(file)
        top = self._redirect.checkout
        within = sorted(os.path.relpath(os.path.realpath(file), top) for file in used)
        foreign = [] if self._is_working_tree else foreign
        return {"own_modules": sorted(own), "foreign_files": foreign}, within

    def imported(self) -> list[str]:
        """List the first part and the first two parts of each module's name, in any process."""
        names = [name.split(".") for name, _ in self._modules()]
        # A package of native libraries is used without being imported.
        names += [
            f.partition("-packages/")[2].split("/") for f in mapped_files() if "-packages/" in f
        ]
        # An export that is in the cache was made by a library that is not imported this time.
        stamped = getattr(sys.modules.get("perfsuite.base.libraries"), "STAMPED", ())
        return sorted({*stamped, *(".".join(parts[:n]) for parts in names for n in (1, 2))})

    def _modules(self) -> Iterator[tuple[str, str]]:
        yield from module_files().items()
        for line in set(os.fsdecode(self._log.read_bytes()).splitlines()):
            name, _, file = line.partition(" ")
            # Another interpreter's own modules may lie in the working tree.
            if not self._redirect.counterpart(file):
                yield name, file

    def _installed_copies(self) -> Iterator[str]:
        """Yield the files of each package that pip built from the working tree."""
        working_tree = Path(self._redirect.working_tree).as_uri()
        for entry in sys.path:
            for record in Path(entry).glob("*.dist-info/direct_url.json"):
                source = json.loads(record.read_bytes())
                built_here = f"{source['url']}/".startswith(f"{working_tree}/")
                is_copy = "dir_info" in source and not source["dir_info"].get("editable")
                # One in our cache was built from the same files as this side has.
                is_ours = self._redirect.is_exempt(str(record))
                if (
                    built_here
                    and is_copy
                    and not (is_ours or record.parent.name.startswith("perfsuite-"))
                ):
                    lines = record.with_name("RECORD").read_text(encoding="utf-8").splitlines()
                    yield from (str(Path(entry, line.partition(",")[0])) for line in lines)
