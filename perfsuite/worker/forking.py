"""A worker as a fork server: it does imports once, and its forks are workers in their turn."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from perfsuite.worker.imports import mapped_files

_HARMLESS_DEVICES = ("/dev/null", "/dev/random", "/dev/urandom", "/dev/zero")
_GPU_DEVICES = ("/dev/nvidia", "/dev/dxg", "/dev/kfd", "/dev/dri/")
_SHARED_MEMORY = re.compile(rb"^\S+ rw.s ", re.MULTILINE)


def open_descriptors() -> dict[int, str]:
    found = {}
    for link in list(Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(OSError):  # the listing's own
            found[int(link.name)] = str(link.readlink())
    return found


def hazard(inherited: dict[int, str]) -> str | None:
    """Say what the imports did that a fork cannot share. `inherited` were open before them."""
    opened = [name for name in open_descriptors().values() if name not in inherited.values()]
    if any(name.startswith(_GPU_DEVICES) for name in opened) or _has_started_cuda():
        return "start the GPU's driver"
    # A pool that can survive a fork, as OpenBLAS's can, ends its threads when one is made.
    if (trial := os.fork()) == 0:
        os._exit(0)
    os.waitpid(trial, 0)
    if len(list(Path("/proc/self/task").iterdir())) > 1:
        return "start threads, which a fork would lose"
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return "start a process, which forks would share"
    for name in opened:
        if name not in _HARMLESS_DEVICES and not Path(name).is_file():
            return f"open {name.partition(':')[0]}, which forks would share"
    if _SHARED_MEMORY.search(Path("/proc/self/maps").read_bytes()):
        return "map memory that forks would share"
    return None


def _has_started_cuda() -> bool:
    drivers = (file for file in mapped_files() if "/libcuda.so" in file)
    count = ctypes.c_int()
    # It answers with an error until something has called cuInit.
    return any(ctypes.CDLL(each).cuDeviceGetCount(ctypes.byref(count)) == 0 for each in drivers)


def fork(parent: int, pipes: Sequence[int], own: Sequence[int]) -> int:
    """Fork, and in the child replace `own`, stdout and stderr with the `parent`'s `pipes`."""
    with contextlib.ExitStack() as stack:
        modes = (os.O_RDONLY, os.O_WRONLY, os.O_WRONLY)
        requests, replies, output = (
            stack.enter_context(_reopened(f"/proc/{parent}/fd/{number}", mode))
            for number, mode in zip(pipes, modes, strict=True)
        )
        sys.stdout.flush()
        if (pid := os.fork()) == 0:
            os.setsid()
            for theirs, ours in zip((requests, replies), own, strict=True):
                os.dup2(theirs, ours, inheritable=False)
            os.dup2(output, 1)
            os.dup2(output, 2)
        return pid


@contextlib.contextmanager
def _reopened(path: str, mode: int) -> Iterator[int]:
    descriptor = os.open(path, mode)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
