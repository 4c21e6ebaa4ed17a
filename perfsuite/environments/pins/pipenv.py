"""Reads Pipfile and Pipfile.lock."""

from collections.abc import Iterator
from typing import Any

from perfsuite.environments.pins.pin import Pin, PinFile
from perfsuite.environments.pins.pyproject import Table, from_source

_NO_PACKAGES = ("source", "requires", "scripts", "pipenv", "_meta")
_MARKER_KEYS = ("sys_platform", "os_name", "platform_machine", "platform_system", "python_version")


def read_pipfile(file: PinFile, document: Table) -> Iterator[Pin]:
    for section, name, entry in _entries(document):
        group = "" if section == "packages" else f"group {section}"
        yield from _pins(file, name, entry, document.get("source", []), group=group)


def read_pipfile_lock(file: PinFile, document: Table) -> Iterator[Pin]:
    sources = document.get("_meta", {}).get("sources", [])
    for section, name, entry in _entries(document):
        more = {"only_limits": section != "default", "hashes": tuple(entry.get("hashes", ()))}
        yield from _pins(file, name, entry, sources, is_locked=True, **more)


def _entries(document: Table) -> Iterator[tuple[str, str, Table]]:
    for section in document.keys() - _NO_PACKAGES:
        for name, entry in document[section].items():
            yield section, name, entry if isinstance(entry, dict) else {"version": entry}


def _pins(file: PinFile, name: str, entry: Table, sources: list[Table], **more: Any) -> list[Pin]:
    indexes = {source.get("name"): source for source in sources}
    extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
    versions = "" if entry.get("version", "*") == "*" else entry["version"]
    conditions = [f"{key} {entry[key]}" for key in _MARKER_KEYS if key in entry]
    conditions += [f"({entry['markers']})"] if entry.get("markers") else []
    source = {"index": next(iter(indexes), None), **entry, "markers": " and ".join(conditions)}
    return from_source(file, name, f"{name}{extras}{versions}", source, indexes, **more)
