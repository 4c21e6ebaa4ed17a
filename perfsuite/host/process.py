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

from perfsuite.errors import CaseError
from perfsuite.host.watchdog import Watchdog

FLOOD_BYTES = 256 * 2**20

_STOP_SECONDS, _STOP_POLL_SECONDS = 2.0, 1e-4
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
    ) -> None:
        self._watchdog = Watchdog()
        self.scratch = self._watchdog.folder
        arguments = command(self.scratch)
        try:
            self._process = subprocess.Popen(
                arguments,
                cwd=cwd,
                env=env,
                pass_fds=pass_fds,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._watchdog.close()
            raise CaseError(f"cannot start {arguments[0]}: {error}") from error
        self.pid = self._process.pid
        self._watchdog.guard_group(self.pid)
        self.flooded = False
        self.printed = 0  # bytes; the owner may reset it
        self._tail = b""
        self._closed = False
        self._reader = threading.Thread(target=self._drain, daemon=True)
        self._reader.start()

    def signal_group(self, number: signal.Signals) -> None:
        if not self._closed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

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
        try:
            return psutil.Process(self.pid).children(recursive=True)
        except psutil.Error:
            return []

    def close(self) -> None:
        if self._closed:
            return
        if self._process.poll() is None:
            for descendant in self.descendants():  # some may have left the group
                with contextlib.suppress(psutil.Error):
                    descendant.kill()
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


def run_to_end(command: Sequence[str], *, cwd: Path, env: Mapping[str, str], doing: str) -> None:
    """Run a program. If it fails, raise CaseError with `doing` and its last output."""
    with contextlib.closing(GuardedProcess(lambda _: command, cwd=cwd, env=env)) as process:
        status = process.wait(None)
    if status:
        raise CaseError(process.with_last_output(f"{doing} {describe_exit(status)}"))
