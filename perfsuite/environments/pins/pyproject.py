"""Reads the dependencies in pyproject.toml: the standard tables, and those of its tools."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from perfsuite.environments.pins.pin import Pin, PinFile, option
from perfsuite.environments.pins.requirements_txt import read_requirements, with_variables
from perfsuite.environments.requirements import local_path, package_name
from perfsuite.sdk.options import ONE_OR_MORE

Table = Mapping[str, Any]

_POETRY_TERM = re.compile(r"(\^|~=?|[<>=!]=?=?)?\s*([^\s,]+)")


def read_pyproject(file: PinFile, document: Table) -> Iterator[Pin]:
    shared = shared_indexes(file, document)
    return (replace(pin, index=pin.index or shared) for pin in _pins(file, document))


def shared_indexes(file: PinFile, document: Table) -> tuple[str, ...]:
    """The options for those of the project's indexes that any package may come from."""
    uv = document.get("tool", {}).get("uv", {})
    urls = [*ONE_OR_MORE.convert(uv.get("index-url", [])), *uv.get("extra-index-url", [])]
    tables = [
        *(
            t
            for t in _index_tables(document)
            if not (t.get("explicit") or t.get("priority") == "explicit")
        ),
        *({"url": url} for url in urls),
        *({"url": url, "format": "flat"} for url in uv.get("find-links", [])),
    ]
    return tuple(line for table in tables for line in index_options(file, table))


def index_options(file: PinFile, table: Table) -> tuple[str, ...]:
    """The usual index is left to pip's own settings, which may name a mirror of it."""
    url = with_variables(table.get("url", ""))
    if not url or table.get("name", "").lower() == "pypi":
        return ()
    is_flat = table.get("format") == "flat" or table.get("type") == "find_links"
    place = url if "://" in url else file.for_pip(file.find(url))
    return option("--find-links" if is_flat else "--extra-index-url", place)


def _index_tables(document: Table) -> Iterator[Table]:
    for tool, key in (("uv", "index"), ("poetry", "source"), ("pdm", "source")):
        yield from document.get("tool", {}).get(tool, {}).get(key, [])


def _pins(file: PinFile, document: Table) -> Iterator[Pin]:
    tools = document.get("tool", {})
    uv, poetry = tools.get("uv", {}), tools.get("poetry", {})
    indexes = {table.get("name"): table for table in _index_tables(document)}
    sources = {package_name(name): each for name, each in uv.get("sources", {}).items()}
    own = package_name(document.get("project", {}).get("name", ""))

    def pins_in(listed: list[Any], **more: Any) -> Iterator[Pin]:
        for written in (_as_pip_has_it(item) for item in listed if isinstance(item, str)):
            if written.startswith("-e ") and (folder := local_path(written[3:], file.path.parent)):
                yield file.own_project(folder, **more)
            elif (name := package_name(written := written.removeprefix("-e "))) != own:
                for source in ONE_OR_MORE.convert(sources.get(name, {})):
                    yield from from_source(file, name, written, source, indexes, **more)

    for group, listed in _lists(document):
        yield from pins_in(listed, group=group)
    for kind in ("constraint", "override"):
        yield from pins_in(uv.get(f"{kind}-dependencies", []), only_limits=True)
    yield from _from_named_files(file, tools.get("setuptools", {}).get("dynamic", {}))
    for group, name, entry in _poetry_entries(poetry):
        yield from _of_poetry(file, name, entry, indexes, group)


def git_requirement(name: str, url: str, ref: str | None, subdirectory: str | None) -> str:
    url = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", url.removeprefix("git+"))
    inside = f"#subdirectory={subdirectory}" if subdirectory else ""
    return f"{name} @ git+{url}{f'@{ref}' if ref else ''}{inside}"


def from_source(
    file: PinFile, name: str, written: str, source: Table, indexes: Mapping[Any, Table], **more: Any
) -> list[Pin]:
    """`source` is the table in which a tool says where a package comes from."""
    if any(source.get(key) for key in ("editable", "develop", "workspace")) and "git" not in source:
        return [file.own_project(source["path"], more.get("group", ""))] if "path" in source else []
    if "git" in source:
        ref = next(filter(None, map(source.get, ("rev", "ref", "tag", "branch"))), None)
        written = git_requirement(name, source["git"], ref, source.get("subdirectory"))
    elif url := source.get("url") or source.get("file"):
        written = f"{name} @ {url}" if "://" in url else str(file.find(url))
    elif "path" in source:
        written = str(file.find(source["path"]))
    index = index_options(file, indexes.get(source.get("index") or source.get("source") or "", {}))
    marker = source.get("marker") or source.get("markers") or ""
    known = "" if name == written else name
    return file.pins(with_variables(written), marker, known, index=index, **more)


def _lists(document: Table) -> Iterator[tuple[str, list[Any]]]:
    """Each list of requirements, after its group. What is always installed has none."""
    project, tools = document.get("project", {}), document.get("tool", {})
    yield "", project.get("dependencies", [])
    yield "group dev", tools.get("uv", {}).get("dev-dependencies", [])
    for name, listed in project.get("optional-dependencies", {}).items():
        yield f"extra {name}", listed
    for groups in (document.get("dependency-groups"), tools.get("pdm", {}).get("dev-dependencies")):
        yield from ((f"group {name}", listed) for name, listed in (groups or {}).items())


def _as_pip_has_it(written: str) -> str:
    """PDM writes the project's folder as a variable."""
    return re.sub(r"(?:[\w.-]+ @ )?file:///\$\{PROJECT_ROOT\}/([^#]*).*", r"./\1", written)


def _from_named_files(file: PinFile, dynamic: Table) -> Iterator[Pin]:
    extras = dynamic.get("optional-dependencies", {})
    tables = {"": dynamic.get("dependencies", {}), **{f"extra {n}": t for n, t in extras.items()}}
    for group, table in tables.items():
        yield from from_files(file, ONE_OR_MORE.convert(table.get("file", [])), group)


def from_files(file: PinFile, names: list[str], group: str) -> Iterator[Pin]:
    """The pins of requirements files that a manifest names in place of a list."""
    for name in names:
        if file.find(name).is_file():
            pins = read_requirements(replace(file, path=file.find(name)))
            yield from (replace(pin, group=group) for pin in pins)
        else:
            yield file.unreadable(f"{name}, which is no file")


def _poetry_entries(poetry: Table) -> Iterator[tuple[str, str, Any]]:
    """Each entry after its group and its name. An optional one is in each extra that names it."""
    tables = {f"group {n}": t.get("dependencies", {}) for n, t in poetry.get("group", {}).items()}
    tables[""] = poetry.get("dependencies", {}) | tables.pop("group main", {})
    tables["group dev"] = poetry.get("dev-dependencies", {}) | tables.get("group dev", {})
    extras = {n: set(map(package_name, names)) for n, names in poetry.get("extras", {}).items()}
    for group, table in tables.items():
        for name in table.keys() - {"python"}:
            in_extras = [f"extra {n}" for n in extras if package_name(name) in extras[n]]
            for entry in ONE_OR_MORE.convert(table[name]):
                is_optional = isinstance(entry, dict) and entry.get("optional")
                yield from ((each, name, entry) for each in (in_extras if is_optional else [group]))


def _of_poetry(
    file: PinFile, name: str, entry: Any, indexes: Mapping[Any, Table], group: str
) -> list[Pin]:
    table = dict(entry) if isinstance(entry, dict) else {"version": entry}
    try:
        versions = _poetry_versions(table.get("version", "*"))
        pythons = SpecifierSet(_poetry_versions(table.get("python", "*")))
    except ValueError:
        return [file.unreadable(f"{name} = {entry!r}")]
    conditions = sorted(_python_condition(each.operator, each.version) for each in pythons)
    conditions += [f"sys_platform == '{table['platform']}'"] if "platform" in table else []
    conditions += [f"({table['markers']})"] if "markers" in table else []
    extras = f"[{','.join(table['extras'])}]" if table.get("extras") else ""
    source = table | {"markers": " and ".join(conditions)}
    return from_source(file, name, f"{name}{extras}{versions}", source, indexes, group=group)


def _python_condition(operator: str, version: str) -> str:
    """To Poetry, `python = "3.11"` is any 3.11."""
    variable = "python_version" if version.count(".") == 1 else "python_full_version"
    return f"{variable} {operator} '{version}'"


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
