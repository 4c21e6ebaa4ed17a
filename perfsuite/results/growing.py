"""Keeps a results file whole at every moment, while writing only what is added.

Rewriting the file after each case would be simpler, but quadratic: 10,000 cases of 4 kB each
would take 200 GB of writes.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from perfsuite.base.files import digest_value

SPARE_PATTERN = ".perfsuite-*.spare"


class GrowingFile:
    """A kill can cut a write short, so a hidden twin is brought up to date, and takes its place."""

    def __init__(self, path: Path, head: Mapping[str, Any]) -> None:
        """Start the file's text with `head`, which has the keys that do not change."""
        self._path = path.resolve()
        name = SPARE_PATTERN.replace("*", digest_value(path.name)[:12])
        self._spare = self._path.with_name(name)
        self._text = bytearray(f'{json.dumps(head)[:-1]}, "cases": [\n'.encode())
        self._lines: dict[str, slice] = {}  # where each case is in the text
        # The parts of the text that the visible file lacks, and that its twin lacks besides.
        self._unsaved: list[slice] = []
        self._behind: list[slice] | None = None  # None if there is no twin
        self._inode: int | None = None

    def add(self, case_id: str, case_json: str) -> None:
        """Add a case to the text, in place of any with the same id."""
        if self._lines:
            self._put(len(self._text) - 2, b",")
        if old := self._lines.get(case_id):
            self._put(old.start, b" " * (old.stop - old.start))
        self._lines[case_id] = self._put(len(self._text), f"{case_json} \n".encode())

    def save(self, tail: Mapping[str, Any]) -> None:
        """Write the text, ending with `tail`, which has the keys that change. It needs one."""
        behind, self._behind = self._behind, None
        is_current = behind is not None and self._spare.exists()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if not is_current:
            self._spare.unlink(missing_ok=True)
        with self._spare.open("r+b" if is_current else "xb") as twin:
            for part in [*(behind or ()), *self._unsaved] if is_current else [slice(0, None)]:
                twin.seek(part.start)
                twin.write(self._text[part])
            twin.seek(len(self._text))
            twin.write(f"], {json.dumps(tail)[1:]}\n".encode())
            twin.truncate()
            os.fsync(twin.fileno())
        self._swap()

    def close(self) -> None:
        with suppress(OSError):
            self._spare.unlink()

    def _put(self, start: int, data: bytes) -> slice:
        self._unsaved.append(part := slice(start, start + len(data)))
        self._text[part] = data
        return part

    def _swap(self) -> None:
        aside, inode = self._spare.with_suffix(".old.spare"), self._spare.stat().st_ino
        aside.unlink(missing_ok=True)
        with suppress(OSError):  # without hard links, each save writes all
            if self._path.stat().st_ino == self._inode:
                aside.hardlink_to(self._path)
        self._spare.replace(self._path)
        saved, self._unsaved, self._inode = self._unsaved, [], inode
        if aside.exists():
            aside.replace(self._spare)
            self._behind = saved
