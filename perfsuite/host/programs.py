"""Runs a program to its end. It has no terminal to ask questions on, and ends with perfsuite."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

from perfsuite.base.units import SECONDS, format_quantity
from perfsuite.errors import CaseError
from perfsuite.host.process import GuardedProcess, Spawned, describe_exit

_SILENCES_IN_A_BUILD = 20
# A program that only waits for a host still wakes now and then, so a little work is not progress.
_BUSY_SHARE_OF_A_CORE = 0.05
_BUSY_BYTES = 2**14

# Waits for a started program, and returns what is wrong if it has to give up.
_Wait = Callable[[GuardedProcess], str | None]


class TimedOutError(CaseError):
    """A program made no progress for as long as `timeout`."""


def run_build(
    command: str, *, cwd: Path, env: Mapping[str, str], doing: str, timeout: float
) -> None:
    """Run the user's shell command. It may be silent for `timeout`, and take 20 times that."""

    def wait(run: GuardedProcess) -> str | None:
        end = time.monotonic() + _SILENCES_IN_A_BUILD * timeout
        while (left := min(end, run.last_output + timeout) - time.monotonic()) > 0:
            if run.wait(left) is not None:
                return None
        how = f"{_SILENCES_IN_A_BUILD} times" if time.monotonic() >= end else "no output for"
        return f"{how} {format_quantity(timeout, SECONDS)}"

    _run(["/bin/sh", "-c", command], cwd, env, doing, wait, stdin=None)


def run_tool(
    command: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    doing: str,
    timeout: float,
    stdin: bytes | None = None,
) -> bytes:
    """Run git, pip or the like, for as long as it prints, computes or writes within each `timeout`.

    If it is given `stdin`, its standard output is returned, and is not shown with a failure.
    """

    def wait(run: GuardedProcess) -> str | None:
        before: dict[int, tuple[float, int]] = {run.pid: (0.0, 0)}
        while run.wait(timeout) is None:
            now = _work_done(run)
            is_silent = time.monotonic() - run.last_output >= timeout
            if is_silent and not _has_worked(before, now, timeout):
                return f"no progress for {format_quantity(timeout, SECONDS)}"
            before = now
        return None

    return _run(command, cwd, env, doing, wait, stdin)


def _run(
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    doing: str,
    wait: _Wait,
    stdin: bytes | None,
) -> bytes:
    def start(scratch: Path) -> Spawned:
        (scratch / "in").write_bytes(stdin or b"")
        (scratch / "out").touch()
        # The shell holds the program back until its watchdog knows of it.
        script = 'read -r _ && exec "$@" <"$0/in"' + ("" if stdin is None else ' >"$0/out"')
        return Spawned(
            ["/bin/sh", "-c", script, str(scratch), *command], cwd=cwd, env=env, waits=True
        )

    with contextlib.closing(GuardedProcess(start)) as run:
        problem, status = wait(run), run.wait(0)
        output = (run.scratch / "out").read_bytes()
    if problem:
        message = f"{doing} timed out after {problem}. If it needs longer, raise `timeout`."
        raise TimedOutError(run.with_last_output(message))
    if status:
        raise CaseError(run.with_last_output(f"{doing} {describe_exit(status)}"))
    return output


def _work_done(run: GuardedProcess) -> dict[int, tuple[float, int]]:
    """The CPU seconds of each of its processes, and the bytes that each has written."""
    found = {}
    for pid in (run.pid, *(child.pid for child in run.descendants())):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            written = process.io_counters().write_chars if psutil.LINUX else 0
            found[pid] = sum(process.cpu_times()[:4]), written
    return found


def _has_worked(
    before: Mapping[int, tuple[float, int]], now: Mapping[int, tuple[float, int]], seconds: float
) -> bool:
    return before.keys() != now.keys() or any(
        cpu - before[pid][0] > _BUSY_SHARE_OF_A_CORE * seconds
        or written - before[pid][1] > _BUSY_BYTES
        for pid, (cpu, written) in now.items()
    )
