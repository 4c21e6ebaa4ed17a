"""Standard output takes the report and standard error the rest. Neither can change a verdict."""

import io
import os
import sys
from typing import Any

from perfsuite.base.text import printable
from perfsuite.errors import ResultsError


class _Lossy(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data) or len(data)
        except OSError:
            return len(data)


def guard_streams() -> None:
    # A closed stream's number would go to the next file, and a worker's output with it.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    if sys.stderr is sys.__stderr__:
        raw = _Lossy(2, "w", closefd=False)
        encoding = getattr(sys.stderr, "encoding", None)
        sys.stderr = io.TextIOWrapper(raw, encoding, "backslashreplace", write_through=True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def show(text: str, *, end: str = "\n") -> None:
    try:
        print(printable(text), end=end, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        if isinstance(error, BrokenPipeError):
            raise
        raise ResultsError(f"cannot write to standard output: {error.strerror}") from error
