"""Opens a dataset's text file, however it was saved, and reads it a line at a time."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from perfsuite.errors import CaseError

LONGEST_SAMPLE = 16 * 2**20  # characters

# Each sample's name, with a function that reads it, so that counting them is cheap.
Readers = Iterator[tuple[str, Callable[[], Any]]]


def form_of(path: Path) -> str:
    """Give the suffix that says what a file holds, which for a gzipped one is the inner one."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def bad_sample(path: Path, name: str, problem: str) -> CaseError:
    return CaseError(f"{path.name}, {name} {problem}")


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    """Give the file's text, with all line ends made `\\n`."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as raw:
            yield io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)), "surrogateescape")
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise CaseError(f"{path.name} cannot be read: {error}") from error


def require_text(path: Path, name: str, text: str) -> str:
    """Refuse bytes of another encoding. Guessing which one could silently misread them."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise bad_sample(path, name, "is not UTF-8. Save the file as UTF-8.") from None
    if "\0" in text:
        raise bad_sample(path, name, "is not text")
    return text


def lines(path: Path) -> Iterator[str]:
    """Yield every line, with its end."""
    with opened(path) as stream:
        for number, line in enumerate(iter(partial(stream.readline, LONGEST_SAMPLE + 1), ""), 1):
            if len(line.rstrip("\n")) > LONGEST_SAMPLE:
                problem = f"is over the limit of {LONGEST_SAMPLE:,} characters"
                raise bad_sample(path, f"line {number}", problem)
            # Files that were joined have a byte order mark each. DOS ends one with ^Z.
            yield require_text(path, f"line {number}", line.strip("\ufeff\x1a"))


def filled_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each line that is not blank."""
    for number, line in enumerate(lines(path), 1):
        if line.strip():
            yield f"line {number}", line.rstrip("\n")


def plain_text(path: Path) -> Readers:
    return ((name, partial(str, text)) for name, text in filled_lines(path))
