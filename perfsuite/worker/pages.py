"""Gives a fork the memory of a process that did its imports itself.

A fork maps none of its server's library pages, and shares the others until it writes to them.
Left so, it would look smaller than it is, and its first calls would pay for the copying.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import re
from collections.abc import Iterable
from pathlib import Path

_POPULATE_READ, _POPULATE_WRITE = 22, 23  # since Linux 5.14
# The top byte of an entry in pagemap says whether the page is present, and whether it is a file's.
_OF_A_FILE = re.compile(rb"[\xa0-\xbf]+")
_ANONYMOUS = re.compile(rb"[\x80-\x9f]+")
_ENTRY_BYTES = 8
_LARGEST_MAPPING = 2**36  # a larger one only reserves addresses

Span = tuple[int, int]


class ResidentPages:
    """A snapshot of this process's pages. Raises OSError if the kernel cannot tell or restore."""

    def __init__(self) -> None:
        self._madvise = ctypes.CDLL(None).madvise
        self._madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
        if self._madvise(0, 0, _POPULATE_WRITE):
            raise OSError("it needs Linux 5.14 or newer")
        self._of_files: list[Span] = []
        self._anonymous: list[Span] = []
        with Path("/proc/self/pagemap").open("rb", buffering=0) as pagemap:
            for line in Path("/proc/self/maps").read_bytes().splitlines():
                addresses, access = line.split()[:2]
                start, end = (int(each, 16) for each in addresses.split(b"-"))
                if access.startswith(b"r") and end - start < _LARGEST_MAPPING and end < 2**63:
                    self._add(pagemap.fileno(), start, end, is_writable=b"w" in access)

    def map_files(self) -> None:
        self._populate(self._of_files, _POPULATE_READ)

    def copy_the_rest(self) -> None:
        self._populate(self._anonymous, _POPULATE_WRITE)
        self._anonymous = []

    def _add(self, pagemap: int, start: int, end: int, *, is_writable: bool) -> None:
        size, at = ((each // mmap.PAGESIZE) * _ENTRY_BYTES for each in (end - start, start))
        flags = os.pread(pagemap, size, at)[_ENTRY_BYTES - 1 :: _ENTRY_BYTES]

        def spans(kind: re.Pattern[bytes]) -> Iterable[Span]:
            runs = kind.finditer(flags)
            return ((start + r.start() * mmap.PAGESIZE, len(r[0]) * mmap.PAGESIZE) for r in runs)

        self._of_files += spans(_OF_A_FILE)
        self._anonymous += spans(_ANONYMOUS) if is_writable else ()

    def _populate(self, spans: Iterable[Span], how: int) -> None:
        for start, length in spans:
            self._madvise(start, length, how)  # what has been freed since is passed over
