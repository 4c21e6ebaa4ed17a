"""Cleans up after this process however it ends, even by SIGKILL."""

import contextlib
import os
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

# Its input closes when this process lets go or dies. Unlike a parent-death signal, it also reaches
# a child's own children, and it works on macOS. It looks again, as a process may fork as it dies.
_SCRIPT = """
group=; while read -r line; do [ -n "$line" ] || break; group=$line; done
[ -z "$group" ] || kill -s KILL -- "-$group"
killed=
while [ -n "$group" ] && found=$(grep -ls "locks  *$2 " /proc/[0-9]*/limits; :); do
  [ "$found" != "$killed" ] || break
  for file in $found; do file=${file#/proc/}; kill -s KILL "${file%/limits}"; done
  killed=$found
done
rm -rf -- "$1"
"""
# Linux keeps the limit on file locks, and has not enforced it since 2.4. So it can carry a mark
# that every descendant inherits, whatever session, parent or variables it ends up with.
_RLIMIT_LOCKS = 10


class Watchdog:
    """Owns a temporary folder, and a process with all that it starts, if it is given one."""

    def __init__(self, parent: Path | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="perfsuite-", dir=parent)).resolve()
        self._mark = random.SystemRandom().randrange(2**60, 2**62)
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "perfsuite-watchdog", self.folder, str(self._mark)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def guard(self, leader: int) -> None:
        """`leader` heads a process group, and has started nothing yet."""
        assert self._shell.stdin is not None
        self._shell.stdin.write(b"%d\n" % leader)
        if sys.platform == "linux":
            with contextlib.suppress(OSError, ValueError):
                hard = resource.prlimit(leader, _RLIMIT_LOCKS)[1]
                resource.prlimit(leader, _RLIMIT_LOCKS, (self._mark, hard))

    def guarded(self) -> set[int]:
        """The ids of the processes that carry the mark."""
        found = set()
        if sys.platform == "linux":
            for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):  # noqa: PTH208
                with contextlib.suppress(OSError):
                    if resource.prlimit(pid, _RLIMIT_LOCKS)[0] == self._mark:
                        found.add(pid)
        return found

    def close(self) -> None:
        if self._shell.returncode is None:
            self._shell.communicate(b"\n")
