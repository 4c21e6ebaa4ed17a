"""Cleans up after this process however it ends, even by SIGKILL."""

import subprocess
import tempfile
from pathlib import Path

# Its input closes when this process lets go or dies. Unlike a parent-death signal, it also reaches
# a child's own children, and it works on macOS.
_SCRIPT = """
group=; while read -r line; do [ -n "$line" ] || break; group=$line; done
[ -z "$group" ] || kill -s KILL -- "-$group"
rm -rf -- "$1"
"""


class Watchdog:
    """Owns a temporary folder, and a process group if it is given one."""

    def __init__(self, parent: Path | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="perfsuite-", dir=parent)).resolve()
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "perfsuite-watchdog", self.folder],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def guard_group(self, leader: int) -> None:
        assert self._shell.stdin is not None
        self._shell.stdin.write(b"%d\n" % leader)

    def close(self) -> None:
        if self._shell.returncode is None:
            self._shell.communicate(b"\n")
