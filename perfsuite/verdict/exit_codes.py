"""What a command's exit status means."""

from collections.abc import Collection
from enum import IntEnum


class ExitCode(IntEnum):
    PASSED = 0
    FAILED = 1
    USAGE = 2
    NOT_MEASURED = 3
    INCONCLUSIVE = 4


def run_exit_code(statuses: Collection[str]) -> ExitCode:
    if "failed" in statuses:
        return ExitCode.FAILED
    if "error" in statuses or "ok" not in statuses:
        return ExitCode.NOT_MEASURED
    return ExitCode.PASSED
