"""JSON Lines, and JSON arrays of any size."""

import itertools
import json
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from perfsuite.errors import CaseError
from perfsuite.sdk.samples import lines
from perfsuite.sdk.samples.lines import Readers, bad_sample

_CHUNK = 2**16  # characters


def json_lines(path: Path) -> Readers:
    return ((name, partial(_parse, path, name, text)) for name, text in lines.filled_lines(path))


def json_file(path: Path) -> Readers:
    """Read an array. Many a .json file holds JSON Lines instead, and is read as that."""
    if _has_a_value_on_each_line(path):
        yield from json_lines(path)
        return
    with lines.opened(path) as stream:
        yield from _Array(path, stream).items()


def _parse(path: Path, name: str, text: str) -> Any:
    try:
        return json.loads(text.strip())
    except (RecursionError, ValueError) as error:
        raise bad_sample(path, name, f"is not JSON: {getattr(error, 'msg', error)}") from error


def _has_a_value_on_each_line(path: Path) -> bool:
    """Tell by the first value, without holding more of it than one of its items."""
    with lines.opened(path) as stream:
        array = _Array(path, stream)
        if array.peek() == "[":
            for _ in array.items():
                pass
        elif array.peek():
            array.value("its first value")
            if not array.peek():
                raise CaseError(f"{path.name} holds one value. It should hold an array of samples.")
        return bool(array.peek())


class _Array:
    """Takes the values out of a stream with json's own decoder, and holds one at a time."""

    def __init__(self, path: Path, stream: TextIO) -> None:
        self._path, self._stream, self._rest = path, stream, ""

    def peek(self) -> str:
        """Give the next character that counts, or nothing at the end."""
        while not (rest := self._rest.lstrip(" \t\n\ufeff\x1a")):
            self._rest = self._stream.read(_CHUNK)
            if not self._rest:
                return ""
        self._rest = rest
        return rest[0]

    def items(self) -> Readers:
        if not self._takes("[") or self._takes("]"):
            return
        for name in (f"item {number}" for number in itertools.count(1)):
            value = self.value(name)
            yield name, partial(_itself, value)
            if self._takes("]"):
                return
            if not self._takes(","):
                raise bad_sample(self._path, name, "is not followed by a comma or the array's end")

    def value(self, name: str) -> Any:
        self.peek()
        while True:
            problem = None
            try:
                value, end = json.JSONDecoder().raw_decode(self._rest)
                # A number that is cut off, as in "1." or "1e+", decodes as a shorter one.
                if end + len("e+") < len(self._rest):
                    break
            except (RecursionError, ValueError) as error:
                problem = f"is not JSON: {getattr(error, 'msg', error)}"
            more = self._stream.read(max(_CHUNK, len(self._rest)))
            if not more and not problem:
                break
            if not more or len(self._rest) > lines.LONGEST_SAMPLE:
                limit = f", or is over the limit of {lines.LONGEST_SAMPLE:,} characters"
                raise bad_sample(self._path, name, f"{problem}{limit if more else ''}")
            self._rest += more
        lines.require_text(self._path, name, self._rest[:end])
        self._rest = self._rest[end:]
        return value

    def _takes(self, mark: str) -> bool:
        if is_next := self.peek() == mark:
            self._rest = self._rest[1:]
        return is_next


def _itself(value: Any) -> Any:
    return value
