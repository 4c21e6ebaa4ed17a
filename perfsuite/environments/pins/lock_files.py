"""Reads uv.lock, poetry.lock, pdm.lock and pylock.toml.

A lock lists the packages of every extra, group and platform. An entry asks for an install only
where the lock says that it is always needed. Any other gives the version for when it is.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs, urlsplit

import tomllib

from perfsuite.environments.pins.pin import Pin, PinFile, option
from perfsuite.environments.pins.pyproject import (
    Table,
    git_requirement,
    index_options,
    shared_indexes,
)
from perfsuite.environments.pins.requirements_txt import with_variables

_ABOUT_A_GROUP = re.compile(
    r"""extra\s*[=!]=\s*["'][^"']*["']|["'][^"']*["'] (not )?in (extras|dependency_groups)"""
)


def read_uv_lock(file: PinFile, document: Table) -> Iterator[Pin]:
    packages = document.get("package", [])
    usual = _commonest(each.get("source", {}).get("registry") for each in packages)
    needed = _always_needed(packages)
    for package in packages:
        name, source = package["name"], package.get("source", {})
        if folder := source.get("editable") or source.get("virtual"):
            yield file.own_project(folder, f"member {name}")
            continue
        direct = source.get("url") or source.get("path") or source.get("directory")
        if "git" in source:
            url = urlsplit(source["git"])
            (inside,) = parse_qs(url.query).get("subdirectory", [""])
            address = f"{url.scheme}://{url.netloc}{url.path}"
            direct = git_requirement(name, address, url.fragment, inside)
        yield from _locked(
            file,
            package,
            direct,
            _any_of(package.get("resolution-markers", [])),
            is_needed=name in needed,
            hashes=_hashes([package.get("sdist", {}), *package.get("wheels", [])]),
            index=_index(file, source.get("registry"), usual),
        )


def read_poetry_lock(file: PinFile, document: Table) -> Iterator[Pin]:
    for package in document.get("package", []):
        source, markers = package.get("source", {}), package.get("markers", "")
        if package.get("develop") and source.get("type") == "directory":
            continue
        direct, index = source.get("url"), None
        if source.get("type") == "legacy":
            direct, index = None, direct
        elif source.get("type") == "git":
            commit, inside = source["resolved_reference"], source.get("subdirectory")
            direct = git_requirement(package["name"], direct, commit, inside)
        # A table has one for each group, and a group that it leaves out needs none.
        if isinstance(markers, dict) and "main" in package["groups"]:
            markers = markers.get("main", "")
        elif isinstance(markers, dict):
            markers = _any_of(markers.values()) if set(package["groups"]) <= set(markers) else ""
        yield from _locked(
            file,
            package,
            direct,
            markers,
            is_needed=_is_in(file, package, "main") and not package.get("optional"),
            hashes=_hashes(package.get("files", [])),
            index=index_options(file, {"url": index or ""}),
        )


def read_pdm_lock(file: PinFile, document: Table) -> Iterator[Pin]:
    # This lock does not say where a package comes from.
    manifest = replace(file, path=file.path.with_name("pyproject.toml"))
    indexes: tuple[str, ...] = ()
    with contextlib.suppress(OSError, ValueError):  # its own reader reports that
        indexes = shared_indexes(file, tomllib.loads(manifest.text()))
    for package in document.get("package", []):
        if package.get("editable") and "path" in package:
            continue
        direct, files = package.get("url") or package.get("path"), package.get("files", [])
        if "git" in package:
            commit, inside = package["revision"], package.get("subdirectory")
            direct = git_requirement(package["name"], package["git"], commit, inside)
        yield from _locked(
            file,
            package,
            direct and direct.replace("file:///${PROJECT_ROOT}/", ""),
            package.get("marker", ""),
            is_needed=_is_in(file, package, "default"),
            hashes=_hashes(files),
            access=indexes,
            links=tuple(each["url"] for each in files if "url" in each),
        )


def read_pylock(file: PinFile, document: Table) -> Iterator[Pin]:
    packages = document.get("packages", [])
    usual = _commonest(each.get("index") for each in packages)
    for package in packages:
        source = package.get("archive") or package.get("directory") or package.get("vcs") or {}
        if source.get("editable"):
            continue
        direct = source.get("url") or source.get("path")
        if "vcs" in package:
            url = source.get("url") or file.find(source["path"]).as_uri()
            commit, inside = source["commit-id"], source.get("subdirectory")
            direct = git_requirement(package["name"], url, commit, inside)
        files = [*package.get("wheels", []), *filter(None, [package.get("sdist")])]
        folders = {file.find(each["path"]).parent for each in files if "path" in each}
        local = (
            line for each in sorted(folders) for line in option("--find-links", file.for_pip(each))
        )
        yield from _locked(
            file,
            package,
            direct,
            package.get("marker", ""),
            is_needed=True,
            hashes=_hashes(files),
            index=(*_index(file, package.get("index"), usual), *local),
            # The index is optional, and then only the URLs say where the files are.
            links=() if "index" in package else tuple(f["url"] for f in files if "url" in f),
        )


def _locked(
    file: PinFile, package: Table, direct: str | None, marker: str, *, is_needed: bool, **more: Any
) -> list[Pin]:
    name = package["name"]
    if direct is None:
        written = f"{name}=={package['version']}"
    else:
        written = with_variables(direct if " @ " in direct else f"{name} @ {direct}")
        written, more["hashes"] = written if "://" in direct else str(file.find(direct)), ()
    marker, groups = _ABOUT_A_GROUP.subn('os_name != ""', marker)
    only_limits = bool(groups) or not is_needed
    return file.pins(written, marker, name, only_limits=only_limits, is_locked=True, **more)


def _always_needed(packages: list[Table]) -> set[str]:
    """What uv's root project depends on with no condition. Without a root, that is everything."""
    roots = [p for p in packages if "." in map(p.get("source", {}).get, ("editable", "virtual"))]
    has_members = any({"editable", "virtual"} & p.get("source", {}).keys() for p in packages)
    waiting = roots if has_members else list(packages)
    names = {package["name"] for package in waiting}
    while waiting:
        edges = waiting.pop().get("dependencies", [])
        new = {edge["name"] for edge in edges if "marker" not in edge} - names
        names |= new
        waiting += [package for package in packages if package["name"] in new]
    return names


def _is_in(file: PinFile, package: Table, group: str) -> bool:
    """An older lock has no groups, and leaves it to the pyproject.toml beside it."""
    if "groups" in package:
        return group in package["groups"]
    return not file.path.with_name("pyproject.toml").exists()


def _hashes(files: Iterable[Table]) -> tuple[str, ...]:
    """pip checks only the strong ones, and would refuse a file that has none of those."""
    found = [
        each.get("hash") or f"sha256:{each.get('hashes', {}).get('sha256', '')}"
        for each in filter(None, files)
    ]
    return tuple(sorted(found)) if all(re.fullmatch(r"sha\d{3}:\w+", h) for h in found) else ()


def _index(file: PinFile, registry: str | None, usual: str | None) -> tuple[str, ...]:
    """The usual one is left to pip's own settings, which may name a mirror of it."""
    if registry and "://" not in registry:
        return option("--find-links", file.for_pip(file.find(registry)))
    return index_options(file, {"url": registry} if registry and registry != usual else {})


def _commonest(registries: Iterable[str | None]) -> str | None:
    return next((name for name, _ in Counter(filter(None, registries)).most_common(1)), None)


def _any_of(markers: Iterable[str]) -> str:
    return " or ".join(f"({marker})" for marker in markers)
