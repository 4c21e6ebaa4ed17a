"""Runs a command again and again, and keeps what its latest run has printed."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from perfsuite.sdk import CaseError, ProgramError

_LAST_BYTES = 2**15  # of each stream, which are shown if it fails


class Usage(NamedTuple):
    """What a run took, with the children that it waited for."""

    cpu_seconds: float
    peak_bytes: int


class Program:
    def __init__(self, command: Sequence[str], folder: Path, scratch: Path) -> None:
        import subprocess

        self._name = Path(command[0]).name
        self.stdout, self.stderr = scratch / "stdout", scratch / "stderr"
        runner = [sys.executable, "-I", "-S", str(Path(__file__).with_name("runner.py"))]
        self._runner = subprocess.Popen(
            [*runner, self.stdout, self.stderr, *command],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        assert self._runner.stdin
        assert self._runner.stdout
        self._asks, self._answers = self._runner.stdin.fileno(), self._runner.stdout.fileno()

    def run(self) -> Usage:
        os.write(self._asks, b"\n")
        status, _, rest = os.read(self._answers, 256).decode().strip().partition(" ")
        if status == "!":
            raise CaseError(f"cannot start {self._name}: {rest}")
        if status != "0":
            raise self.failure(_ending(status))
        seconds, size = rest.split()
        return Usage(float(seconds), int(size))

    def failure(self, what: str) -> ProgramError:
        """Make an error. The worker's last output is shown with it, so the program's goes there."""
        for file in filter(Path.exists, (self.stdout, self.stderr)):
            with file.open("rb") as stream:
                stream.seek(max(0, file.stat().st_size - _LAST_BYTES))
                print(stream.read().decode(errors="replace"), file=sys.stderr, flush=True)
        return ProgramError(f"{self._name} {what}")


def _ending(status: str) -> str:
    if not status:
        return "has ended the process that started it"
    return f"died of signal {status[1:]}" if status[0] == "-" else f"exited with status {status}"
