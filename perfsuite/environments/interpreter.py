"""What an interpreter is, which packages it has, and what those need."""

import csv
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from perfsuite.errors import CaseError
from perfsuite.host.programs import run_tool

_DESCRIBE = """
import json, platform, sys, sysconfig
print(json.dumps({
    "version": platform.python_version(),
    "build": [sys.version, sysconfig.get_platform()],
    "program": getattr(sys, "_base_executable", sys.executable),
    "prefix": sys.prefix,
    "scripts": sysconfig.get_path("scripts"),
    "site": sysconfig.get_path("purelib", "posix_prefix", {"base": "."}),
    "path": sys.path[1:],
}))
"""
_SECONDS_TO_ANSWER = 60.0


class Package:
    """An installed distribution."""

    def __init__(self, info: Path) -> None:
        self.info = info  # its .dist-info or .egg-info
        self._distribution = PathDistribution(info)
        fields = self._distribution.metadata
        self.title, self.version = (
            str(fields[k]) if k in fields else "" for k in ("Name", "Version")
        )
        self.name = str(canonicalize_name(self.title))

    @cached_property
    def requires(self) -> list[Requirement]:
        found = []
        for line in self._distribution.requires or ():
            try:
                found.append(Requirement(line))
            except InvalidRequirement:  # from before the standard, and pip ignores it too
                continue
        return found

    @cached_property
    def record(self) -> list[list[str]]:
        return list(filter(None, csv.reader((self._read("RECORD")).splitlines())))

    @cached_property
    def files(self) -> list[str]:
        """From the folder that holds it. Without a record, its top modules stand for them."""
        if self.record:
            return [self.info.name, *(os.path.normpath(row[0]) for row in self.record)]
        tops = self._read("top_level.txt").split() or [self.name.replace("-", "_")]
        found = (
            path for top in tops for end in ("", ".py", ".*.so") for path in self._glob(top + end)
        )
        return [self.info.name, *(path.name for path in found)]

    @cached_property
    def modules(self) -> set[str]:
        """What imports it: `yaml`, or within a namespace that others share, `google.protobuf`."""
        found = {*self._read("top_level.txt").split()} if self.origin else set()
        for parts in (file.split("/") for file in self.files):
            is_plain = len(parts) == 1 or (self.info.parent / parts[0] / "__init__.py").exists()
            names = [part.partition(".")[0] for part in parts[: 1 if is_plain else 2]]
            if all(map(str.isidentifier, names)) and "__pycache__" not in names:
                found.add(".".join(names))
        return found

    @cached_property
    def origin(self) -> Mapping[str, Any]:
        """Its direct_url.json, which a package from an index does not have."""
        return dict(json.loads(self._read("direct_url.json") or "{}"))

    @property
    def has_bytecode(self) -> bool:
        """uv, for one, installs none."""
        folders = {(self.info.parent / name).parent for name in self.files if name.endswith(".py")}
        return not folders or any((folder / "__pycache__").is_dir() for folder in folders)

    @property
    def source_folder(self) -> Path:
        """The project from which it was built, or else the folder that holds it."""
        if "dir_info" in self.origin:
            return Path(unquote(urlsplit(str(self.origin["url"])).path))
        return self.info.parent

    def _read(self, name: str) -> str:
        return self._distribution.read_text(name) or ""

    def _glob(self, pattern: str) -> Iterator[Path]:
        return self.info.parent.glob(pattern)


@dataclass(frozen=True)
class Interpreter:
    python: str
    version: str
    build: list[str]
    program: str  # the real one, where `python` is a virtual environment's
    prefix: Path
    scripts: Path
    site: Path  # where a virtual environment of it keeps packages, from that one's top
    sites: list[Path]  # the folders that hold its own packages
    copies: list[Package]  # of several with one name, the first is the one that is imported

    @cached_property
    def packages(self) -> dict[str, Package]:
        return {package.name: package for package in reversed(self.copies)}

    def with_layer(self, layer: Path) -> "Interpreter":
        """As it would be with the packages that were installed under that prefix."""
        site = layer / self.site
        return replace(self, sites=[site, *self.sites], copies=[*packages_in(site), *self.copies])

    def has(self, name: str, specifier: str = "") -> bool:
        return name in self.packages and allows(specifier, self.packages[name].version)

    def holds(self, marker: Marker | None, extra: str = "") -> bool:
        minor = ".".join(self.version.split(".")[:2])
        variables = {"python_full_version": self.version, "python_version": minor, "extra": extra}
        try:
            return marker is None or marker.evaluate(variables)
        except (ValueError, KeyError):  # a comparison that has no meaning
            return True

    def needs(
        self, roots: Iterable[Requirement], *, within: Callable[[str], bool] = lambda _: True
    ) -> Iterator[tuple[str | None, Requirement]]:
        """The roots and all that they need, each after the name of the package that asks for it.

        Of a package that is not `within`, only the extras that were asked for are followed.
        """
        waiting: list[tuple[str | None, Requirement]] = [(None, root) for root in roots]
        seen: set[tuple[str, str]] = set()
        while waiting:
            yield (need := waiting.pop())
            name = name_of(need[1])
            extras = {*need[1].extras, *([""] if within(name) else [])}
            for extra in sorted(extra for extra in extras if (name, extra) not in seen):
                seen.add((name, extra))
                waiting += [(name, each) for each in self._asked_by(name, extra)]

    def closure(self, roots: Iterable[Requirement]) -> set[str]:
        return {name_of(requirement) for _, requirement in self.needs(roots)}

    def _asked_by(self, name: str, extra: str) -> Iterator[Requirement]:
        for each in self.packages[name].requires if name in self.packages else ():
            if self.holds(each.marker, extra) and not (extra and self.holds(each.marker)):
                yield each


def inspect_interpreter(python: str, env: Mapping[str, str]) -> Interpreter:
    output = run_tool(
        [python, "-c", _DESCRIBE],
        cwd=Path(os.sep),
        env=env,
        doing=f"{python} does not run: it",
        timeout=_SECONDS_TO_ANSWER,
        stdin=b"",
    )
    try:
        facts = json.loads(output.splitlines()[-1])
    except (IndexError, ValueError):
        raise CaseError(f"{python} is no Python interpreter") from None
    path = [Path(entry) for entry in dict.fromkeys(facts.pop("path"))]
    facts |= {key: Path(facts[key]) for key in ("prefix", "scripts", "site")}
    copies = [package for entry in path for package in packages_in(entry)]
    return Interpreter(python, sites=list(filter(_is_site, path)), copies=copies, **facts)


def packages_in(folder: Path) -> list[Package]:
    infos = (path for end in ("dist", "egg") for path in sorted(folder.glob(f"*.{end}-info")))
    return [package for package in map(Package, infos) if package.name]


def name_of(requirement: Requirement) -> str:
    return str(canonicalize_name(requirement.name))


def allows(specifier: str, version: str) -> bool:
    try:
        return not specifier or SpecifierSet(specifier).contains(version, prereleases=True)
    except ValueError:  # a version from before the standard
        return False


def _is_site(entry: Path) -> bool:
    """A project's source folder may have an .egg-info, and is no site for all that."""
    return entry.is_dir() and (entry.name.endswith("-packages") or any(entry.glob("*.dist-info")))
