"""Tells which of some files any process opens, native code included. It needs Linux's inotify."""

import contextlib
import ctypes
import os
import struct
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

# A watch ends with its first event, so a file that each call opens costs the timing nothing.
_IN_OPEN, _IN_ONESHOT = 0x20, 0x80000000
_IN_IGNORED, _IN_Q_OVERFLOW = 0x8000, 0x4000
_EVENT = struct.Struct("iIII")  # of a file, so without a name


class OpenWatch:
    def __init__(self, files: Iterable[Path]) -> None:
        """Raises OSError if any of them cannot be watched."""
        if sys.platform != "linux":
            raise OSError("it needs Linux")
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._events = _checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._files: dict[int, set[Path]] = defaultdict(set)  # links to one file share a watch
        try:
            self._watch(files := list(files))
            for file in files[:1]:
                file.open("rb").close()
                if file not in self.opened():
                    raise OSError("this file system does not report opened files")
        except OSError:
            self.close()
            raise

    def opened(self) -> set[Path]:
        """Since it was last asked. All of them, if the kernel has lost events."""
        masks: dict[int, int] = defaultdict(int)
        with contextlib.suppress(BlockingIOError):
            while chunk := os.read(self._events, 1024 * _EVENT.size):
                for watch, mask, _, _ in _EVENT.iter_unpack(chunk):
                    masks[watch] |= mask
        if any(mask & _IN_Q_OVERFLOW for mask in masks.values()):
            masks = dict.fromkeys(self._files, _IN_OPEN)
        ended = {watch: self._files.pop(watch, set()) for watch in masks}
        self._watch(file for files in ended.values() for file in files if file.is_file())
        return {file for watch in ended if masks[watch] != _IN_IGNORED for file in ended[watch]}

    def close(self) -> None:
        os.close(self._events)

    def _watch(self, files: Iterable[Path]) -> None:
        mask = ctypes.c_uint32(_IN_OPEN | _IN_ONESHOT)
        for file in files:
            watch = _checked(self._libc.inotify_add_watch(self._events, bytes(file), mask))
            self._files[watch].add(file)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
