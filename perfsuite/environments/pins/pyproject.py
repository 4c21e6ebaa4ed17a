"""Reads the dependencies in pyproject.toml: the standard tables, uv's and Poetry's."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from perfsuite.environments.pins.pin import Pin, PinFile
from perfsuite.environments.requirements import package_name
from perfsuite.sdk.options import ONE_OR_MORE

Table = Mapping[str, Any]

_POETRY_TERM = re.compile(r"(\^|~=?|[<>=!]=?=?)?\s*([^\s,]+)")


def read_pyproject(file: PinFile, document: Table) -> Iterator[Pin]:
    project, tools = document.get("project", {}), document.get("tool", {})
    uv, poetry = tools.get("uv", {}), tools.get("poetry", {})
    lists = [
        project.get("dependencies", []),
        *project.get("optional-dependencies", {}).values(),
        *document.get("dependency-groups", {}).values(),
        *(uv.get(f"{kind}-dependencies", []) for kind in ("dev", "constraint", "override")),
    ]
    indexes = {
        i.get("name"): i.get("url") for i in [*uv.get("index", []), *poetry.get("source", [])]
    }
    sources = {package_name(name): each for name, each in uv.get("sources", {}).items()}
    own = package_name(project.get("name", ""))
    for written in (item for each in lists for item in each if isinstance(item, str)):
        if (name := package_name(written)) != own:
            for source in ONE_OR_MORE.convert(sources.get(name, {})):
                yield from _from_source(file, name, written, source, indexes)
    groups = [each.get("dependencies", {}) for each in (poetry, *poetry.get("group", {}).values())]
    for group in (*groups, poetry.get("dev-dependencies", {})):
        for name in group.keys() - {"python"}:
            for entry in ONE_OR_MORE.convert(group[name]):
                yield from _of_poetry(file, name, entry, indexes)


def git_requirement(name: str, url: str, ref: str | None, subdirectory: str | None) -> str:
    url = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", url.removeprefix("git+"))
    inside = f"#subdirectory={subdirectory}" if subdirectory else ""
    return f"{name} @ git+{url}{f'@{ref}' if ref else ''}{inside}"


def extra_index(url: str | None) -> tuple[str, ...]:
    return ("--extra-index-url", url) if url else ()


def _from_source(
    file: PinFile, name: str, written: str, source: Table, indexes: Mapping[Any, str]
) -> list[Pin]:
    if any(source.get(key) for key in ("editable", "develop", "workspace")):
        return []  # each side imports its own copy
    if "git" in source:
        ref = source.get("rev") or source.get("tag") or source.get("branch")
        written = git_requirement(name, source["git"], ref, source.get("subdirectory"))
    elif "url" in source:
        written = f"{name} @ {source['url']}"
    elif "path" in source:
        written = str(file.find(source["path"]))
    index = source.get("index") or source.get("source")
    options = extra_index(index and indexes.get(index))
    return file.pins_of(name, written, source.get("marker") or source.get("markers") or "", options)


def _of_poetry(file: PinFile, name: str, entry: Any, indexes: Mapping[Any, str]) -> list[Pin]:
    table = dict(entry) if isinstance(entry, dict) else {"version": entry}
    try:
        versions = _poetry_versions(table.get("version", "*"))
        pythons = SpecifierSet(_poetry_versions(table.get("python", "*")))
    except ValueError:
        return [file.unreadable(f"{name} = {entry!r}")]
    conditions = sorted(f"python_full_version {s.operator} '{s.version}'" for s in pythons)
    conditions += [f"sys_platform == '{table['platform']}'"] if "platform" in table else []
    conditions += [f"({table['markers']})"] if "markers" in table else []
    extras = f"[{','.join(table['extras'])}]" if table.get("extras") else ""
    source = table | {"markers": " and ".join(conditions)}
    return _from_source(file, name, f"{name}{extras}{versions}", source, indexes)


def _poetry_versions(written: str) -> str:
    """As a standard specifier. Of alternatives, the last is taken, as it is usually the newest."""
    terms = []
    for operator, version in _POETRY_TERM.findall(written.rpartition("|")[2]):
        if operator in ("^", "~"):
            release = Version(version).release
            nonzero = next((n for n, part in enumerate(release) if part), len(release) - 1)
            last = nonzero if operator == "^" else min(1, len(release) - 1)
            terms += [
                f">={version}",
                "<" + ".".join(map(str, [*release[:last], release[last] + 1])),
            ]
        elif version != "*":
            terms.append(f"{'==' if operator in ('', '=') else operator}{version}")
    return ",".join(terms)
