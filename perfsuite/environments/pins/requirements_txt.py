"""Reads pip's requirements and constraints files."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from perfsuite.environments.pins.pin import Pin, PinFile
from perfsuite.environments.requirements import local_path

_INCLUDES = ("-r", "--requirement", "-c", "--constraint")
_EDITABLE = ("-e", "--editable")
_FIND_LINKS = ("-f", "--find-links")
_SOURCES = ("-i", "--index-url", "--extra-index-url", "--trusted-host", "--no-index", "--pre")
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")


def read_requirements(file: PinFile) -> list[Pin]:
    options: list[str] = []
    pins = list(_pins(file, options, set()))
    return [replace(pin, options=tuple(options)) for pin in pins]


def _pins(file: PinFile, options: list[str], seen: set[Path]) -> Iterator[Pin]:
    """Adds to `options`, which hold for every line."""
    if file.path in seen:
        return
    seen.add(file.path)
    for line in _lines(file.text()):
        if not (option := _OPTION.fullmatch(line)):
            yield from file.pins(re.split(r"\s--(?=\w)", line)[0])  # less its hashes
            continue
        flag, value = option[1], option[2].strip("'\"")
        if flag in _INCLUDES and file.find(value).is_file():
            yield from _pins(replace(file, path=file.find(value)), options, seen)
        elif flag in _INCLUDES:
            yield file.unreadable(f"{flag} {value}, which is no file")
        elif flag in _EDITABLE and local_path(value, Path()) is None and "://" in value:
            yield from file.pins(value)
        elif flag in _FIND_LINKS:
            options += [flag, value if "://" in value else file.for_pip(file.find(value))]
        elif flag in _SOURCES:
            options += [flag, *value.split()]


def _lines(text: str) -> Iterator[str]:
    uncommented = re.sub(r"(?m)(^|[^\S\n])#.*", "", text)
    for line in re.sub(r"\\[^\S\n]*(\n|\Z)", "", uncommented).split("\n"):
        if line.strip():
            yield re.sub(r"\$\{(\w+)\}", lambda m: os.environ.get(m[1], m[0]), line.strip())
