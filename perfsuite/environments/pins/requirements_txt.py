"""Reads pip's requirements and constraints files."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfsuite.base.files import digest_files
from perfsuite.environments.pins.pin import Pin, PinFile, option
from perfsuite.environments.requirements import local_path, package_name
from perfsuite.masking import remember_variables

_LONG_FLAGS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
}
_INDEX_FLAGS = ("--index-url", "--extra-index-url", "--no-binary", "--only-binary")
_INDEX_SWITCHES = ("--no-index", "--pre", "--prefer-binary")
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_HASH = re.compile(r"--hash[\s=]+(\S+)")


@dataclass
class _Options:
    """Those that hold for every line, wherever they stand."""

    index: list[str] = field(default_factory=list)
    access: list[str] = field(default_factory=list)
    vendored: list[Path] = field(default_factory=list)  # in the project's --find-links folders


def read_requirements(file: PinFile) -> list[Pin]:
    options = _Options()
    pins = list(_pins(file, options, set()))
    return [
        replace(
            pin,
            index=tuple(options.index),
            access=tuple(options.access),
            content=pin.content or _vendored_content(pin, options.vendored),
        )
        for pin in pins
    ]


def _pins(file: PinFile, options: _Options, seen: set[Path]) -> Iterator[Pin]:
    if file.path in seen:
        return
    seen.add(file.path)
    for line in _lines(file.text()):
        if not (found := _OPTION.fullmatch(line)):
            yield from _requirement(file, line)
            continue
        flag, value = _LONG_FLAGS.get(found[1], found[1]), found[2].strip("'\"")
        if flag in ("--requirement", "--constraint"):
            yield from _included(file, flag, value, options, seen)
        elif flag == "--editable" and (folder := local_path(value, Path())):
            yield file.own_project(folder)
        elif flag == "--editable":
            yield from file.pins(value) if "://" in value else [file.own_project(value)]
        else:
            _add_option(file, flag, value, options)


def _included(
    file: PinFile, flag: str, name: str, options: _Options, seen: set[Path]
) -> Iterator[Pin]:
    if not file.find(name).is_file():
        yield file.unreadable(f"{flag} {name}, which is no file")
        return
    for pin in _pins(replace(file, path=file.find(name)), options, seen):
        yield replace(pin, only_limits=True) if flag == "--constraint" else pin


def _requirement(file: PinFile, line: str) -> list[Pin]:
    written, *rest = re.split(r"\s(?=--\w|-C)", line, maxsplit=1)
    own_options = "".join(rest)
    try:
        build_options = tuple(shlex.split(_HASH.sub("", own_options)))
    except ValueError as error:
        return [file.unreadable(f"the options of {written}: {error}")]
    hashes = tuple(sorted(_HASH.findall(own_options)))
    return file.pins(written, build_options=build_options, hashes=hashes)


def _add_option(file: PinFile, flag: str, value: str, options: _Options) -> None:
    if flag == "--find-links" and "://" not in value:
        folder = file.find(value)
        options.index += option(flag, file.for_pip(folder))
        options.vendored += sorted(folder.glob("*")) if folder.is_relative_to(file.top) else []
    elif flag in (*_INDEX_FLAGS, "--find-links"):
        options.index += option(flag, value)
    elif flag in _INDEX_SWITCHES:
        options.index.append(flag)
    elif flag == "--trusted-host":
        options.access += option(flag, value)


def _vendored_content(pin: Pin, vendored: list[Path]) -> str:
    """A wheel in the repository can be built anew under the same version."""
    own = [path for path in vendored if path.is_file() and package_name(path.name) == pin.name]
    return digest_files(own) if own else ""


def _lines(text: str) -> Iterator[str]:
    uncommented = re.sub(r"(?m)(^|[^\S\n])#.*", "", text)
    for line in re.sub(r"\\[^\S\n]*(\n|\Z)", "", uncommented).split("\n"):
        if line.strip():
            yield with_variables(line.strip())


def with_variables(text: str) -> str:
    """`${NAME}` is how a file names a password that it must not hold."""
    given = {n: os.environ[n] for n in re.findall(r"\$\{(\w+)\}", text) if n in os.environ}
    remember_variables(given)
    return re.sub(r"\$\{(\w+)\}", lambda found: given.get(found[1], found[0]), text)
