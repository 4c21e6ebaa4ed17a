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

import psutil

from perfsuite.base.units import SECONDS, format_quantity
from perfsuite.errors import CaseError
from perfsuite.host.watchdog import Watchdog

FLOOD_BYTES = 256 * 2**20

_STOP_SECONDS, _STOP_POLL_SECONDS = 2.0, 1e-4
_SILENCES_IN_ALL = 20
_TAIL_BYTES = 16_384
_TAIL_LINES = 25
_LONGEST_LINE = 300
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class GuardedProcess:
    """Leads a process group of its own, and has a scratch folder that ends with it."""

    def __init__(
        self,
        command: Callable[[Path], Sequence[str]],
        *,
        cwd: Path,
        env: Mapping[str, str],
        pass_fds: Collection[int] = (),
        waits: bool = False,
    ) -> None:
        """The program starts no other until it is told to: by a line on its input if it `waits`."""
        self._watchdog = Watchdog()
        self.scratch = self._watchdog.folder
        arguments = command(self.scratch)
        try:
            self._process = subprocess.Popen(
                arguments,
                cwd=cwd,
                env=env,
                pass_fds=pass_fds,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._watchdog.close()
            raise CaseError(f"cannot start {arguments[0]}: {error}") from error
        self.pid = self._process.pid
        self._watchdog.guard(self.pid)
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError), self._process.stdin as go_ahead:
            go_ahead.write(b"\n" * waits)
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
        if not hasattr(os, "waitid"):  # macOS, before Python 3.13
            return
        changes = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
        deadline = time.monotonic() + _STOP_SECONDS
        with contextlib.suppress(ChildProcessError):
            while not os.waitid(os.P_PID, self.pid, changes) and time.monotonic() < deadline:
                time.sleep(_STOP_POLL_SECONDS)

    def wait(self, timeout: float | None) -> int | None:
        """The exit status, or None if the process still runs after `timeout`."""
        try:
            return self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None

    def descendants(self) -> list[psutil.Process]:
        pids, found, groups = self._watchdog.guarded() - {self.pid}, [], {self.pid}
        with contextlib.suppress(psutil.Error):
            pids |= {child.pid for child in psutil.Process(self.pid).children(recursive=True)}
        for pid in pids:
            with contextlib.suppress(psutil.Error, OSError):
                found.append(psutil.Process(pid))
                groups.add(os.getpgid(pid))
        self._groups = groups
        return found

    def close(self) -> None:
        if self._closed:
            return
        self._groups = {self.pid}
        if self._process.poll() is None:
            self.descendants()  # finds the groups that they have made
        self.signal_group(signal.SIGKILL)
        self._closed = True
        self._watchdog.close()
        self._process.wait()
        self._reader.join(timeout=1)

    def with_last_output(self, message: str) -> str:
        text = _CONTROL.sub("", self._tail.decode(errors="replace").replace("\r", "\n"))
        lines = [line[:_LONGEST_LINE] for line in text.split("\n") if line.strip()][-_TAIL_LINES:]
        return "\n    ".join([f"{message}\n  Last output:", *lines]) if lines else message

    def _drain(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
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


def run_to_end(
    command: Sequence[str], *, cwd: Path, env: Mapping[str, str], doing: str, timeout: float
) -> None:
    """Run a program, which may be silent for `timeout`. Raises CaseError with its last output."""
    gated = ["/bin/sh", "-c", 'read -r _ && exec "$@"', "sh", *command]
    end = time.monotonic() + _SILENCES_IN_ALL * timeout
    with contextlib.closing(GuardedProcess(lambda _: gated, cwd=cwd, env=env, waits=True)) as run:
        status = None
        while (
            status is None and (left := min(end, run.last_output + timeout) - time.monotonic()) > 0
        ):
            status = run.wait(left)
    if status is None:
        limit = format_quantity(timeout, SECONDS)
        how = f"{_SILENCES_IN_ALL} times" if time.monotonic() >= end else "no output for"
        problem = f"timed out after {how} {limit}. If it needs longer, raise `timeout`."
        raise CaseError(run.with_last_output(f"{doing} {problem}"))
    if status:
        raise CaseError(run.with_last_output(f"{doing} {describe_exit(status)}"))
