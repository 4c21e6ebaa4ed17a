"""Turns a link to one of the user's files into a copy, at the moment a side opens it to write.

A helper process holds a Linux read lease on each file. The kernel then holds back any process
that opens the file for writing, native code too, before a byte is changed. The helper stops that
process, puts a copy in the link's place and lets it go on. Its `open` starts again, and finds the
copy. Reading costs nothing.

The helper is this file, run as a script, so it imports only the standard library.
"""

import contextlib
import fcntl
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

_WRITER = re.compile(r"-> LEASE\s+BREAKER\s+\w+\s+(\d+)")
# The limit in which each of our watchdogs marks the processes that it guards.
_RLIMIT_LOCKS, _LOWEST_MARK = 10, 2**60
_SPARE_DESCRIPTORS = 16
_POLL_SECONDS = 0.001


class WriteGuard:
    """The parent's end. The helper starts when it is first needed, and ends with the parent."""

    def __init__(self) -> None:
        self._helper: subprocess.Popen[str] | None = None

    def protect(self, source: Path, link: Path) -> bool:
        """False where no lease can be had, as on another's file or a network file system."""
        if sys.platform != "linux":
            return False
        self._helper = helper = self._helper or subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        assert helper.stdin is not None
        assert helper.stdout is not None
        print(json.dumps([str(source), str(link)]), file=helper.stdin, flush=True)
        return helper.stdout.readline() == "true\n"

    def close(self) -> None:
        if helper := self._helper:
            self._helper = None
            helper.kill()
            helper.communicate()


class _Leases:
    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}
        self._links: dict[str, list[Path]] = defaultdict(list)
        self._most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._most, self._most))

    def take(self, source: str, link: Path) -> bool:
        if source not in self._descriptors:
            if len(self._descriptors) + _SPARE_DESCRIPTORS > self._most:
                return False
            with contextlib.ExitStack() as undo:
                try:
                    descriptor = os.open(source, os.O_RDONLY)
                    undo.callback(os.close, descriptor)
                    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                except OSError:
                    return False
                undo.pop_all()
            self._descriptors[source] = descriptor
        self._links[source].append(link)
        return True

    def give_way(self) -> None:
        """Let each writer go on. If it is the user's own program, the sides keep what they had."""
        for source, descriptor in list(self._descriptors.items()):
            if fcntl.fcntl(descriptor, fcntl.F_GETLEASE) == fcntl.F_RDLCK:
                continue
            stopped = _stop_our_writers()  # the kernel would let them in after 45 s
            try:
                for link in self._links.pop(source):
                    _replace_by_copy(link, source)
            finally:
                stopped |= _stop_our_writers()  # those that came meanwhile
                os.close(self._descriptors.pop(source))
                _signal(stopped, signal.SIGCONT)


def _replace_by_copy(link: Path, source: str) -> None:
    partial = link.with_name(f".{os.urandom(8).hex()}")
    with contextlib.suppress(FileNotFoundError):  # the side has removed it
        if link.samefile(source):
            try:
                shutil.copy2(source, partial)
                partial.replace(link)
            except OSError:  # as on a full disk, where the side must do without the file
                partial.unlink(missing_ok=True)
                link.unlink()


def _stop_our_writers() -> set[int]:
    stopped: set[int] = set()
    while writers := set(filter(_is_ours, _writers())):
        _signal(writers, signal.SIGSTOP)
        stopped |= writers
        time.sleep(_POLL_SECONDS)
    return stopped


def _writers() -> set[int]:
    return set(map(int, _WRITER.findall(Path("/proc/locks").read_text())))


def _is_ours(pid: int) -> bool:
    try:
        return pid > 0 and resource.prlimit(pid, _RLIMIT_LOCKS)[0] >= _LOWEST_MARK
    except OSError:
        return False


def _signal(pids: set[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _serve() -> None:
    import select

    leases = _Leases()
    # A signal only wakes the loop, so that nothing is interrupted halfway.
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.signal(signal.SIGIO, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    while True:
        if woken in select.select([woken, sys.stdin], [], [])[0]:
            os.read(woken, 1024)
            leases.give_way()
        elif request := sys.stdin.readline():
            source, link = json.loads(request)
            print(json.dumps(leases.take(source, Path(link))), flush=True)
        else:
            return


if __name__ == "__main__":
    _serve()
