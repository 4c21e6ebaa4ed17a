"""Makes HEAD as it would be without some of the changes that set it apart from the base."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from packaging.utils import canonicalize_name

from perfsuite.environments.environment import interpreter_of
from perfsuite.environments.linking import link_environment
from perfsuite.environments.side import SideSetup
from perfsuite.matrix.case import Case, Part
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.results.comparison import Difference, PackageChange, values_text, versions_text

T = TypeVar("T")

PACKAGE, _ENVIRONMENT, _FILE, _CODE, _VARIABLE = (
    "package",
    "environment",
    "file",
    "code",
    "variable",
)
_ROLES = ("workload", "engine")
_MAKE_THE_ENVIRONMENT = ("python", "requires")  # What these keys do shows in the packages.


@dataclass(frozen=True)
class OneChange:
    kind: str
    name: str
    words: str  # by which a report names it


class TakingBack:
    """Lists what differs between two sides, and takes any part of that back on HEAD."""

    def __init__(
        self,
        base: CaseOnSide,
        head: CaseOnSide,
        packages: Sequence[PackageChange],
        files: Sequence[str],
        *,
        are_built: bool,
    ) -> None:
        """Take the changed `files` that the case may use, from the top of a checkout."""
        self._base, self._head = base, head
        self._old, self._new = (interpreter_of(e.environment(), e.host) for e in (base, head))
        self.changes = [*self._files(files, are_built), *self._keys(), *self._packages(packages)]

    def without(self, changes: Sequence[OneChange]) -> CaseOnSide:
        def names(*kinds: str) -> list[str]:
            return [each.name for each in changes if each.kind in kinds]

        setup = self._base.setup if names(_CODE) else self._with_files(names(_FILE))
        ours, theirs = self._head.setup.overrides, self._base.setup.overrides
        variables = _mixed(ours.env, theirs.env, names(_VARIABLE))
        python = self._old.python if names(_ENVIRONMENT) else self._python(names(PACKAGE))
        overrides = replace(ours, python=python, requires=(), env=variables)
        setup = replace(setup, overrides=overrides, amendment=None, recipe=None)
        parts = {role: self._part(role, names(role)) for role in _ROLES}
        case: Case = replace(self._head.case, workload=parts["workload"], engine=parts["engine"])
        return replace(self._head, case=case, setup=setup)

    def _files(self, files: Sequence[str], are_built: bool) -> Iterator[OneChange]:
        """A file that only HEAD has can stay, as it does nothing until another file uses it."""
        old = self._base.setup.checkout
        if are_built and files:
            yield OneChange(_CODE, "", "the code, which is built as a whole")
        elif old:
            yield from (OneChange(_FILE, n, f"the file {n}") for n in files if (old / n).is_file())

    def _keys(self) -> Iterator[OneChange]:
        for role in _ROLES:
            old, new = (getattr(each.case, role) for each in (self._base, self._head))
            if old.kind != new.kind:
                yield OneChange(role, "kind", f"the {role}, {old.kind} -> {new.kind}")
            for key in {**old.options, **new.options} if old.kind == new.kind else ():
                before, after = old.options.get(key), new.options.get(key)
                if before != after and key not in _MAKE_THE_ENVIRONMENT:
                    # A table may hold secrets, as `env` and `headers` do.
                    is_a_table = isinstance(before or after, dict)
                    values = f", {values_text(Difference(key=key, base=before, head=after))}"
                    yield OneChange(role, key, f"the key {role}.{key}{values * (not is_a_table)}")
        old_env, new_env = (each.setup.overrides.env for each in (self._base, self._head))
        for name in {**old_env, **new_env}:
            if old_env.get(name) != new_env.get(name):
                yield OneChange(_VARIABLE, name, f"the variable {name}")

    def _packages(self, changes: Sequence[PackageChange]) -> Iterator[OneChange]:
        """Python itself, or a package of conda's, can be had only with its whole environment."""
        by_name = {str(canonicalize_name(each.name)): each for each in changes}
        if by_name.keys() - self._old.packages.keys() - self._new.packages.keys():
            yield OneChange(
                _ENVIRONMENT, "", "the environment, of which Python or conda's part differs"
            )
            return
        for name, each in by_name.items():
            yield OneChange(PACKAGE, name, f"the package {each.name}, {versions_text(each)}")

    def _part(self, role: str, keys: Sequence[str]) -> Part:
        old, new = (getattr(each.case, role) for each in (self._base, self._head))
        part: Part = old if "kind" in keys else new
        options = dict(part.options) if "kind" in keys else _mixed(new.options, old.options, keys)
        return replace(
            part, options={k: v for k, v in options.items() if k not in _MAKE_THE_ENVIRONMENT}
        )

    def _python(self, names: Sequence[str]) -> str:
        """Link the packages that both sides have installed already, so that pip is not needed."""
        if not names:
            return self._new.python
        folder = self._head.host.new_folder()
        link_environment(folder / "old", self._old, None, self._old.packages.keys() - {*names})
        link_environment(
            folder / "env", self._new, folder / "old", {*names} - self._old.packages.keys()
        )
        return str(folder / "env/bin/python")

    def _with_files(self, names: Sequence[str]) -> SideSetup:
        setup, old = self._head.setup, self._base.setup.checkout
        if not (names and old and setup.checkout):
            return setup
        top = self._head.host.new_folder() / setup.checkout.name
        shutil.copytree(setup.checkout, top, symlinks=True, copy_function=_link_or_copy)
        for name in names:
            (top / name).unlink(missing_ok=True)
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            _link_or_copy(old / name, top / name)
        return replace(setup, root=top / setup.root.relative_to(setup.checkout), checkout=top)


def _mixed(ours: Mapping[str, T], theirs: Mapping[str, T], keys: Sequence[str]) -> dict[str, T]:
    kept = {key: value for key, value in ours.items() if key not in keys}
    return kept | {key: theirs[key] for key in keys if key in theirs}


def _link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
