"""The packages that differ between two environments."""

from collections.abc import Collection
from dataclasses import dataclass, field

from perfsuite.base.files import digest_value
from perfsuite.environments.interpreter import Interpreter, Package
from perfsuite.results.comparison import PackageChange


@dataclass(frozen=True)
class _Release:
    title: str
    version: str
    build: str = ""  # what tells two of one version apart
    package: Package | None = field(default=None, compare=False)


def package_changes(
    base: Interpreter, head: Interpreter, imported: Collection[str] = ()
) -> list[PackageChange]:
    """`imported` are the modules that a case has loaded. Their packages come first."""
    before, after = _releases(base), _releases(head)
    changes = []
    for name in sorted({*before, *after}):
        old, new = before.get(name), after.get(name)
        if old and new and _are_one_copy(old.package, new.package):
            continue
        known = list(filter(None, [old, new]))
        if old and new and old.version == new.version:
            texts: list[str | None] = [_in_full(old), _in_full(new)]
        else:
            texts = [each.version if each else None for each in (old, new)]
        if texts[0] != texts[1]:
            modules = {m for each in known if each.package for m in each.package.modules}
            is_used = name == "python" or not modules.isdisjoint(imported)
            changes.append(
                PackageChange(name=known[-1].title, base=texts[0], head=texts[1], imported=is_used)
            )
    return sorted(changes, key=lambda change: not change.imported)


def _are_one_copy(old: Package | None, new: Package | None) -> bool:
    return bool(old and new and old.info.resolve() == new.info.resolve())


def _releases(interpreter: Interpreter) -> dict[str, _Release]:
    """With conda's own packages, such as a BLAS, and with the interpreter as "python"."""
    found = {}
    for path in interpreter.prefix.glob("conda-meta/*-*-*.json"):
        name, version, build = path.stem.rsplit("-", 2)
        found[name] = _Release(name, version, build)
    for name, package in interpreter.packages.items():
        build = found[name].build if name in found else ""
        found[name] = _Release(package.title, package.version, build, package)
    return found | {"python": _Release("python", interpreter.version)}


def _in_full(release: _Release) -> str:
    build = release.build or (_origin(release.package) if release.package else "")
    return f"{release.version} ({build})" if build else release.version


def _origin(package: Package) -> str:
    """The wheel, folder or repository if it has one, and a digest of what it installed."""
    # Scripts hold their interpreter's path, and bytecode its source's.
    rows = (
        row for row in package.record if not row[0].startswith("..") and len(row) > 1 and row[1]
    )
    files = sorted(row[:2] for row in rows if ".dist-info/" not in row[0])
    source = package.origin
    commit = source.get("vcs_info", {}).get("commit_id")
    archive = source.get("archive_info", {}).get("hash", "").partition("=")[2]
    place = source.get("url", "").partition("?")[0].rstrip("/").rpartition("/")[2]
    return f"{place} {(commit or archive or digest_value(files))[:8]}".strip()
