"""Turns an exception into the reply that tells of it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from perfsuite.worker.messages import Failure

if TYPE_CHECKING:
    from perfsuite.job import Job

_PACKAGE = str(Path(__file__).parents[1]) + os.sep
_LAST_FRAMES = 2  # which are shown even if they are a library's
_MOST_FRAMES = 12
_MOST_CAUSES = 3
_LONGEST_MESSAGE = 2000


def describe_failure(error: BaseException, job: Job | None, project: Sequence[str]) -> Failure:
    """Word an error. Give `job` if one of its calls raised. `project` has the user's folders."""
    if category := getattr(error, "perfsuite_category", None):
        return Failure(str(error), category)
    words, advice = job.diagnose(error) if job else (None, None)
    if words:
        return Failure("\n  ".join(filter(None, [words, advice])), "error")
    summary = _summary(error)
    if isinstance(error, MemoryError):
        summary = f"the worker ran out of memory ({summary})"
    lines = [summary, *filter(None, [advice]), *_traceback(error, project)]
    return Failure("\n  ".join(lines), "exception")


def _summary(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    if len(text) <= _LONGEST_MESSAGE:
        return text
    # The parent masks secrets, and would not recognise one that was cut in two.
    return f"{text[:_LONGEST_MESSAGE].rpartition(' ')[0]} ..."


def _traceback(error: BaseException, project: Sequence[str]) -> Iterator[str]:
    yield "Traceback (most recent call last):"
    yield from _frames(error, project)
    for _ in range(_MOST_CAUSES):
        cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        if cause is None:
            return
        error = cause
        yield f"It came from {_summary(error)}"
        yield from _frames(error, project)


def _frames(error: BaseException, project: Sequence[str]) -> Iterator[str]:
    """Show the user's own frames and the last few, however deep a library went in between."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    folders = sorted((f"{folder}{os.sep}" for folder in project), key=len)
    homes = [next(filter(frame.filename.startswith, folders), "") for frame in frames]
    is_own = [
        bool(h) and "-packages" not in f.filename[len(h) :]
        for f, h in zip(frames, homes, strict=True)
    ]
    shown = [n for n in range(len(frames)) if is_own[n] or n >= len(frames) - _LAST_FRAMES]
    if any(is_own):
        shown = [n for n in shown if is_own[n] or not frames[n].filename.startswith(_PACKAGE)]
    if len(shown) > _MOST_FRAMES:
        shown[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2] = []
    for before, n in zip([None, *shown], shown, strict=False):
        if before is not None and n > before + 1:
            yield f"  ... {n - before - 1} more frames"
        file = frames[n].filename.removeprefix(homes[n]).rpartition(f"-packages{os.sep}")[2]
        yield f'  File "{file}", line {frames[n].lineno}, in {frames[n].name}'
        if line := frames[n].line:
            yield f"    {line[:200]}"
