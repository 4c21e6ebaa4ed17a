"""Reads uv.lock, poetry.lock and pylock.toml."""

from collections import Counter
from collections.abc import Iterable, Iterator
from urllib.parse import parse_qs, urlsplit

from perfsuite.environments.pins.pin import Pin, PinFile
from perfsuite.environments.pins.pyproject import Table, extra_index, git_requirement


def read_uv_lock(file: PinFile, document: Table) -> Iterator[Pin]:
    packages = document.get("package", [])
    usual = _commonest(each.get("source", {}).get("registry") for each in packages)
    for package in packages:
        name, source = package["name"], package.get("source", {})
        if "editable" in source or "virtual" in source:
            continue
        direct = source.get("url") or source.get("path") or source.get("directory")
        if "git" in source:
            url = urlsplit(source["git"])
            (inside,) = parse_qs(url.query).get("subdirectory", [""])
            address = f"{url.scheme}://{url.netloc}{url.path}"
            direct = git_requirement(name, address, url.fragment, inside)
        marker = _any_of(package.get("resolution-markers", []))
        yield from _locked(
            file, package, direct, marker, _index(file, source.get("registry"), usual)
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
        if isinstance(markers, dict):
            markers = _any_of(markers.values()) if set(package["groups"]) <= set(markers) else ""
        yield from _locked(file, package, direct, markers, extra_index(index))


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
        options = _index(file, package.get("index"), usual)
        for wheel in package.get("wheels", []):
            if "path" in wheel:
                options += ("--find-links", file.for_pip(file.find(wheel["path"]).parent))
        yield from _locked(file, package, direct, package.get("marker", ""), options)


def _locked(
    file: PinFile, package: Table, direct: str | None, marker: str, options: tuple[str, ...]
) -> list[Pin]:
    name = package["name"]
    if direct is None:
        written = f"{name}=={package['version']}"
    elif "://" not in direct:
        written = str(file.find(direct))
    else:
        written = direct if " @ " in direct else f"{name} @ {direct}"
    return file.pins_of(name, written, marker, options)


def _index(file: PinFile, registry: str | None, usual: str | None) -> tuple[str, ...]:
    """The usual one is left to pip's own settings, which may name a mirror of it."""
    if registry and "://" not in registry:
        return "--find-links", file.for_pip(file.find(registry))
    return extra_index(None if registry == usual else registry)


def _commonest(registries: Iterable[str | None]) -> str | None:
    return next((name for name, _ in Counter(filter(None, registries)).most_common(1)), None)


def _any_of(markers: Iterable[str]) -> str:
    return " or ".join(f"({marker})" for marker in markers)
