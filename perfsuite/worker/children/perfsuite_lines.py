"""Notes which lines of some files run, in the worker and in every Python that it starts.

Tracing slows all Python code, so a process that does this must not be timed.
"""

import json
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from types import FrameType
from typing import Any

VARIABLE = "PERFSUITE_LINES"


def start(log: str, files: Sequence[str]) -> None:
    with open(f"{log}.json", "w", encoding="utf-8") as stream:
        json.dump(files, stream)
    os.environ[VARIABLE] = log
    follow()


def follow() -> None:
    """Log each line when it first runs, as a server is killed with no chance to write later."""
    log = os.environ[VARIABLE]
    files = {os.path.realpath(file): number for number, file in enumerate(_files(log))}
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    @cache
    def tracer_of(file: str) -> Callable[..., Any] | None:
        if (number := files.get(os.path.realpath(file))) is None:
            return None
        seen: set[int] = set()

        def on_line(frame: FrameType, event: str, _: object) -> Callable[..., Any]:
            if event == "line" and frame.f_lineno not in seen:
                seen.add(frame.f_lineno)
                os.write(descriptor, f"{number} {frame.f_lineno}\n".encode())
            return on_line

        return on_line

    def on_call(frame: FrameType, *_: object) -> Callable[..., Any] | None:
        return tracer_of(frame.f_code.co_filename)

    threading.settrace(on_call)
    sys.settrace(on_call)


def read(log: str) -> dict[str, list[int]]:
    files = _files(log)
    lines: dict[str, set[int]] = {file: set() for file in files}
    with open(log, encoding="utf-8") as stream:
        for number, line in map(str.split, stream):
            lines[files[int(number)]].add(int(line))
    return {file: sorted(each) for file, each in lines.items()}


def _files(log: str) -> list[str]:
    with open(f"{log}.json", encoding="utf-8") as stream:
        return list(json.load(stream))
