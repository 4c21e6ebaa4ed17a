"""One requirement of a project, however its file spells it."""

import os
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomllib
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from perfsuite.base.text import decode_text
from perfsuite.environments.requirements import local_content, local_path, location, package_name
from perfsuite.masking import mask, remember_secrets_in

# Names that no package has, of pins that stand for something else.
UNREADABLE = ""  # what could not be read
COMPUTED = "?"  # a list that only running its file would give
OWN_PROJECT = "."  # a folder of the project's own, whose files have more pins

_VALID_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")


@dataclass(frozen=True, order=True)
class Pin:
    name: str  # canonical
    specifier: str = ""
    source: str = ""  # as pip takes it, for one that no index serves
    extras: tuple[str, ...] = ()
    marker: str = ""
    content: str = ""  # a digest of a local source
    group: str = ""  # the extra or group that it is in, if an environment may do without it
    only_limits: bool = False  # a constraint, which asks for no install by itself
    index: tuple[str, ...] = ()  # the lines of pip's options that say where it comes from
    build_options: tuple[str, ...] = ()  # such as --config-settings
    hashes: tuple[str, ...] = ()
    access: tuple[str, ...] = field(default=(), compare=False)  # options that only help to get it
    links: tuple[str, ...] = field(default=(), compare=False)  # the URLs of its files
    is_locked: bool = field(default=False, compare=False)
    file: str = field(default="", compare=False)

    @classmethod
    def of(cls, written: str) -> "Pin":
        """Raises ValueError if it is not a requirement that pip would take."""
        text, _, marker = (part.strip() for part in written.partition(";"))
        marker = marker and str(Marker(marker))
        if location(text) is None:
            parsed = Requirement(text)
            name, extras = canonicalize_name(parsed.name), tuple(sorted(parsed.extras))
            return cls(name, str(parsed.specifier), extras=extras, marker=marker)
        listed = re.search(r"\[([\w,. -]*)\](\s*@|$)", text)
        extras = tuple(sorted(re.findall(r"[\w.-]+", listed[1]))) if listed else ()
        return cls(package_name(text), source=text, extras=extras, marker=marker)

    @property
    def version(self) -> str:
        """Empty unless it allows only one."""
        exact = re.search(r"===?([^,*]+)(,|$)", self.specifier)
        return exact[1] if exact else ""

    @property
    def is_exact(self) -> bool:
        return bool(self.source or self.version)

    @property
    def has_name(self) -> bool:
        """A bare URL does not tell which package it is."""
        return bool(_VALID_NAME.fullmatch(self.name))

    @property
    def with_extras(self) -> str:
        return f"{self.name}[{','.join(self.extras)}]" if self.extras else self.name

    def __str__(self) -> str:
        """As pip takes it."""
        return self.source or self.with_extras + self.specifier


@dataclass(frozen=True)
class PinFile:
    """Makes the pins of one file. Paths become relative to `root`, where pip runs."""

    path: Path
    root: Path
    top: Path

    @property
    def name(self) -> str:
        return os.path.relpath(self.path, self.top)

    def text(self) -> str:
        return decode_text(self.path.read_bytes())

    def pins(self, written: str, marker: str = "", name: str = "", **more: Any) -> list[Pin]:
        """Empty for the project itself. A table gives the `name`, which a path or a URL may not."""
        remember_secrets_in(written)
        try:
            pin = self._located(Pin.of(written))
            markers = [f"({Marker(each)})" for each in (pin and pin.marker, marker) if each]
        except (ValueError, OSError):
            return [self.unreadable(repr(mask(written.strip())[:200]))]
        if pin is None:
            return []
        known = package_name(name) if name else pin.name
        return [replace(pin, name=known, marker=" and ".join(markers), file=self.name, **more)]

    def own_project(self, written: str | Path, group: str = "") -> Pin:
        """For an editable folder, whose code each side has anyway."""
        folder = self.for_pip(self.find(re.sub(r"\[[^\]/]*\]$", "", str(written))))
        return Pin(OWN_PROJECT, source=folder, group=group, file=self.name)

    def unreadable(self, what: str, content: str = "") -> Pin:
        return Pin(UNREADABLE, source=what, content=content, file=self.name)

    def find(self, written: str | Path) -> Path:
        """pip takes a path from where it runs, which is the file's folder or the top."""
        choices = [Path(os.path.normpath(each / written)) for each in (self.path.parent, self.top)]
        return next(filter(Path.exists, choices), choices[0])

    def for_pip(self, path: Path) -> str:
        return (
            f"./{os.path.relpath(path, self.root)}" if path.is_relative_to(self.top) else str(path)
        )

    def _located(self, pin: Pin) -> Pin | None:
        if not pin.source or (local := local_path(pin.source, Path())) is None:
            return pin
        path = self.find(local)
        if self.path.is_relative_to(path):
            return None
        source = self.for_pip(path) + (f"[{','.join(pin.extras)}]" if pin.extras else "")
        name = pin.name if pin.name != pin.source else project_name(path) or package_name(path.name)
        return replace(pin, name=name, source=source, content=local_content(path) or "")


def option(flag: str, value: str | None) -> tuple[str, ...]:
    """A line of a requirements file, or none if there is no value."""
    remember_secrets_in(value)
    return (shlex.join([flag, value]),) if value else ()


def project_name(folder: Path) -> str:
    """Empty where its pyproject.toml gives none."""
    declared = folder / "pyproject.toml"
    tables = tomllib.loads(decode_text(declared.read_bytes())) if declared.is_file() else {}
    project = tables.get("project") or tables.get("tool", {}).get("poetry", {})
    return canonicalize_name(project.get("name", ""))
