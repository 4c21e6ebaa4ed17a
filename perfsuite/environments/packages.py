"""The packages of an environment, and those that differ between two."""

import json
import os
from dataclasses import dataclass

from perfsuite.base.files import digest_value
from perfsuite.environments.environment import Environment
from perfsuite.environments.overlay import inspect_interpreter
from perfsuite.results.comparison import PackageChange


@dataclass(frozen=True)
class Package:
    name: str  # as it spells it
    version: str
    origin: str = ""  # where that is not an index

    @property
    def in_full(self) -> str:
        return f"{self.version} ({self.origin})" if self.origin else self.version


def packages_of(environment: Environment) -> dict[str, Package]:
    """By canonical name, with the interpreter as "python"."""
    from packaging.utils import canonicalize_name

    path = [str(environment.overlay or ""), environment.variables.get("PYTHONPATH")]
    variables = {**environment.variables, "PYTHONPATH": os.pathsep.join(filter(None, path))}
    facts = inspect_interpreter(environment.python, variables)
    origins = {name: _origin(*each) for name, each in facts["origins"].items()}
    found: dict[str, Package] = {
        canonicalize_name(name): Package(name, version, origins.get(name, ""))
        for name, version in facts["packages"].items()
    }
    return found | {"python": Package("python", facts["build"][0].split()[0])}


def package_changes(base: Environment, head: Environment) -> list[PackageChange]:
    if (base.python, base.overlay, base.variables) == (head.python, head.overlay, head.variables):
        return []
    before, after = packages_of(base), packages_of(head)
    changes = (_change(before.get(name), after.get(name)) for name in sorted({*before, *after}))
    return [change for change in changes if change.base != change.head]


def _change(base: Package | None, head: Package | None) -> PackageChange:
    known = list(filter(None, [base, head]))
    alike = len(known) == 2 and known[0].version == known[1].version
    old, new = ((e.in_full if alike else e.version) if e else None for e in (base, head))
    return PackageChange(name=known[-1].name, base=old, head=new)


def _origin(direct_url: str, record: str) -> str:
    """The wheel, folder or repository, with its hash, or else a digest of what it installed."""
    source = json.loads(direct_url)
    files = sorted(line for line in record.splitlines() if ".dist-info/" not in line)
    archive = source.get("archive_info", {}).get("hash", "").partition("=")[2]
    digest = source.get("vcs_info", {}).get("commit_id") or archive or digest_value(files)
    return f"{source['url'].rstrip('/').rpartition('/')[2]} {digest[:8]}"
