"""A child process that cannot outlive this one, with the tail of its output."""

import contextlib
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import IO, Protocol

import psutil

from perfsuite.errors import CaseError
from perfsuite.host.watchdog import Watchdog
from perfsuite.masking import mask

FLOOD_BYTES = 256 * 2**20

_STOP_SECONDS, _STOP_POLL_SECONDS = 2.0, 1e-4
_TAIL_BYTES = 16_384
_TAIL_LINES = 25
_LONGEST_LINE = 300
# In the stack of a crash, these would crowd out what the case has printed.
_WORKERS_FRAME = re.compile(r'(?m)^ +File ".*/perfsuite/(worker/.*|job.py)", line \d+ in .*')
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Child(Protocol):
    """It leads a new session, and starts no other program until it is released."""

    pid: int
    output: IO[bytes]

    def release(self) -> None: ...

    def wait(self, timeout: float | None) -> int | None:
        """The exit status, or None if it still runs after `timeout`."""

    def has_stopped(self) -> bool:
        """All its threads have, or it has ended."""


class Spawned:
    def __init__(
        self,
        command: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        pass_fds: Collection[int] = (),
        waits: bool = False,
    ) -> None:
        """If it `waits`, a line on its input releases it."""
        try:
            self._process = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                pass_fds=pass_fds,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise CaseError(f"cannot start {command[0]}: {error}") from error
        assert self._process.stdout is not None
        self.pid, self.output, self._waits = self._process.pid, self._process.stdout, waits

    def release(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError), self._process.stdin as go_ahead:
            go_ahead.write(b"\n" * self._waits)

    def wait(self, timeout: float | None) -> int | None:
        try:
            return self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None

    def has_stopped(self) -> bool:
        if not hasattr(os, "waitid"):  # macOS, before Python 3.13
            return True
        try:
            changes = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
            return os.waitid(os.P_PID, self.pid, changes) is not None
        except ChildProcessError:
            return True


class GuardedProcess:
    """Leads a process group of its own, and has a scratch folder that ends with it."""

    def __init__(self, start: Callable[[Path], Child]) -> None:
        self._watchdog = Watchdog()
        self.scratch = self._watchdog.folder
        try:
            self._child = start(self.scratch)
        except BaseException:
            self._watchdog.close()
            raise
        self.pid, self.wait = self._child.pid, self._child.wait
        self._watchdog.guard(self.pid)
        self._child.release()
        self._groups = {self.pid}
        self.flooded = False
        self.printed = 0  # bytes; the owner may reset it
        self.last_output = time.monotonic()
        self._tail = b""
        self._closed = False
        self._reader = threading.Thread(target=self._drain, daemon=True)
        self._reader.start()

    def signal_group(self, number: signal.Signals) -> None:
        """Also the groups that its descendants had made, when they were last listed."""
        for group in () if self._closed else self._groups:
            try:
                os.killpg(group, number)
            except (ProcessLookupError, PermissionError):
                self._groups = self._groups - {group}  # its id may go to a stranger

    def await_stop(self) -> None:
        """Threads run on for a moment after SIGSTOP. One in a system call may never take it."""
        deadline = time.monotonic() + _STOP_SECONDS
        while not (self._closed or self._child.has_stopped()) and time.monotonic() < deadline:
            time.sleep(_STOP_POLL_SECONDS)

    def descendants(self) -> list[psutil.Process]:
        pids, found, groups = self._watchdog.guarded(), [], {self.pid}
        if self.pid not in pids:  # it carries no mark, which is the quicker way
            with contextlib.suppress(psutil.Error):
                pids |= {child.pid for child in psutil.Process(self.pid).children(recursive=True)}
        for pid in pids - {self.pid}:
            with contextlib.suppress(psutil.Error, OSError):
                found.append(psutil.Process(pid))
                groups.add(os.getpgid(pid))
        self._groups = groups
        return found

    def kill(self) -> None:
        """Without waiting for it to end."""
        if self._closed:
            return
        self._groups = {self.pid}
        if self.wait(0) is None:
            self.descendants()  # finds the groups that they have made
        self.signal_group(signal.SIGKILL)

    def close(self) -> None:
        if self._closed:
            return
        self.kill()
        self._closed = True
        self._watchdog.close()
        self.wait(None)
        self._reader.join(timeout=1)

    def with_last_output(self, message: str) -> str:
        text = _CONTROL.sub("", self._tail.decode(errors="replace").replace("\r", "\n"))
        # Secrets are masked before lines are cut, as a part of one would not be recognised.
        text = mask(_WORKERS_FRAME.sub("", text))
        lines = [line[:_LONGEST_LINE] for line in text.split("\n") if line.strip()][-_TAIL_LINES:]
        return "\n    ".join([f"{message}\n  Last output:", *lines]) if lines else message

    def _drain(self) -> None:
        with self._child.output as output:
            while chunk := os.read(output.fileno(), 1 << 16):
                self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
                self.printed += len(chunk)
                self.last_output = time.monotonic()
                if self.printed > FLOOD_BYTES:
                    self.flooded = True
                    self.signal_group(signal.SIGKILL)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    try:
        name = signal.Signals(-status).name
    except ValueError:
        return f"was killed by signal {-status}"
    if name == "SIGKILL":
        return "was killed by SIGKILL, which usually means that it ran out of memory"
    return f"was killed by {name} ({signal.strsignal(-status)})"
