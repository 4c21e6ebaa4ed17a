"""Tells which of some files any process opens, native code included. It needs Linux's inotify."""

import contextlib
import ctypes
import os
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

_IN_OPEN = 0x20
_EVENT = struct.Struct("iIII")  # of a file, so without a name


class OpenWatch:
    def __init__(self, files: Iterable[Path]) -> None:
        """Raises OSError if any of them cannot be watched."""
        if sys.platform != "linux":
            raise OSError("it needs Linux")
        libc = ctypes.CDLL(None, use_errno=True)
        self._events = _checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._files: dict[int, Path] = {}
        try:
            for file in files:
                watch = _checked(libc.inotify_add_watch(self._events, bytes(file), _IN_OPEN))
                self._files[watch] = file
            for file in self._files.values():
                file.open("rb").close()
            if self.opened() != set(self._files.values()):
                raise OSError("this file system does not report opened files")
        except OSError:
            self.close()
            raise

    def opened(self) -> set[Path]:
        """Since it was last asked. All of them, if the kernel has lost events."""
        watches = set()
        with contextlib.suppress(BlockingIOError):
            while chunk := os.read(self._events, 1024 * _EVENT.size):
                watches |= {event[0] for event in _EVENT.iter_unpack(chunk)}
        known = watches <= self._files.keys()
        return {self._files[watch] for watch in (watches if known else self._files)}

    def close(self) -> None:
        os.close(self._events)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
