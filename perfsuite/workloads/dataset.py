"""The user's own samples, read one at a time: JSON Lines, or a folder of arrays."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from perfsuite.base.files import is_lfs_pointer
from perfsuite.errors import CaseError
from perfsuite.workloads.inputs import read_array

LONGEST_LINE = 16 * 2**20  # characters
_UNDECODED = re.compile("[\udc80-\udcff]")


class Sample(NamedTuple):
    name: str  # "line 7", or its file's
    value: Any


class Dataset:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._rest, self._place = iter(self), 0

    def __iter__(self) -> Iterator[Sample]:
        if is_lfs_pointer(self._path):
            raise CaseError(f"{self._path} is a Git LFS pointer. Run `git lfs pull`.")
        return self._files() if self._path.is_dir() else self._lines()

    def __getitem__(self, index: int) -> Sample:
        """Quick for the one after the last, which is how calls go through them."""
        if index < self._place:
            self._rest, self._place = iter(self), 0
        for sample in self._rest:
            self._place += 1
            if self._place > index:
                return sample
        raise CaseError(f"{self._path} has become shorter during the run")

    def _lines(self) -> Iterator[Sample]:
        with self._path.open("rb") as start:
            encoding = json.detect_encoding(start.read(4))
        with self._path.open(encoding=encoding, errors="surrogateescape") as stream:
            for number in count(1):
                where = f"{self._path.name}, line {number}"
                try:
                    line = stream.readline(LONGEST_LINE + 1)
                    if len(line.rstrip("\n")) > LONGEST_LINE:
                        raise CaseError(f"{where} is over the limit of {LONGEST_LINE:,} characters")
                    if _UNDECODED.search(line):
                        raise CaseError(f"{where} is not UTF-8, as JSON must be")
                    if not line:
                        return
                    # Files that were joined have a byte order mark each. DOS ends one with ^Z.
                    if text := line.strip().strip("\ufeff\x1a"):
                        yield Sample(f"line {number}", json.loads(text))
                except (RecursionError, ValueError) as error:
                    why = getattr(error, "msg", error)
                    raise CaseError(f"{where} is not JSON: {why}") from error

    def _files(self) -> Iterator[Sample]:
        names = (each.name for each in self._path.iterdir())
        # macOS leaves a hidden twin of each file on other systems' disks.
        arrays = [n for n in names if n.lower().endswith((".npy", ".npz")) and n[0] != "."]
        for name in sorted(arrays, key=_by_number):
            read = read_array if name.lower().endswith(".npy") else _read_arrays
            yield Sample(name, read(self._path / name))


def _by_number(name: str) -> list[Any]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", name))]


def _read_arrays(path: Path) -> dict[str, Any]:
    import numpy as np

    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except Exception as error:  # numpy's, zipfile's or zlib's
        raise CaseError(f"{path} is not a readable .npz file: {error}") from error
