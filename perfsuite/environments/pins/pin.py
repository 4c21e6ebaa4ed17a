"""One requirement of a project, however its file spells it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import tomllib
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from perfsuite.base.text import decode_text
from perfsuite.environments.requirements import (
    local_content,
    local_path,
    location,
    package_name,
    without_passwords,
)

UNREADABLE = ""  # the name of a pin that stands for what could not be read


@dataclass(frozen=True, order=True)
class Pin:
    name: str  # canonical
    specifier: str = ""
    source: str = ""  # as pip takes it, for one that no index serves
    extras: str = ""
    marker: str = ""
    content: str = ""  # a digest of a local source
    file: str = field(default="", compare=False)
    options: tuple[str, ...] = field(default=(), compare=False)  # for pip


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

    def pins(self, written: str, marker: str = "", options: Sequence[str] = ()) -> list[Pin]:
        """None for the project itself, whose code each side has anyway."""
        try:
            pin = self._pin(written.strip(), marker, tuple(options))
        except (ValueError, OSError):
            return [self.unreadable(repr(without_passwords(written.strip())[:200]))]
        return [pin] if pin else []

    def pins_of(self, name: str, written: str, marker: str, options: Sequence[str]) -> list[Pin]:
        """For a table that names the package, which a path or a URL may not."""
        pins = self.pins(written, marker, options)
        return [
            pin if pin.name == UNREADABLE else replace(pin, name=package_name(name)) for pin in pins
        ]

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

    def _pin(self, written: str, marker: str, options: tuple[str, ...]) -> Pin | None:
        text, _, own_marker = written.partition(";")
        conditions = [f"({Marker(each)})" for each in (own_marker, marker) if each.strip()]
        marker, text = " and ".join(conditions), text.strip()
        source = location(text)
        if source is None:
            parsed = Requirement(text)
            name, extras = canonicalize_name(parsed.name), ",".join(sorted(parsed.extras))
            return Pin(name, str(parsed.specifier), "", extras, marker, "", self.name, options)
        name_or_text = package_name(text)
        if (local := local_path(text, Path())) is None:
            return Pin(name_or_text, source=text, marker=marker, file=self.name, options=options)
        path = self.find(local)
        if self.path.is_relative_to(path):
            return None
        extras = text.rpartition("[")[2].partition("]")[0] if "[" in text else ""
        source = self.for_pip(path) + (f"[{extras}]" if extras else "")
        known = _project_name(path) if name_or_text == text else name_or_text
        return Pin(known, "", source, "", marker, local_content(path) or "", self.name, options)


def _project_name(path: Path) -> str:
    declared = path / "pyproject.toml"
    tables = tomllib.loads(decode_text(declared.read_bytes())) if declared.is_file() else {}
    project = tables.get("project") or tables.get("tool", {}).get("poetry", {})
    return canonicalize_name(project.get("name", path.name))
