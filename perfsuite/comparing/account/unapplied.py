"""Changed dependency files that neither side's environment was made from."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from perfsuite.environments.environment import interpreter_of
from perfsuite.environments.file_kinds import is_bystander
from perfsuite.environments.interpreter import Interpreter, allows, name_of
from perfsuite.environments.pins.stated import PYTHON, is_dependency_file, stated_versions
from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError
from perfsuite.measuring.observations import Observations

_MARKS_OF_A_PROJECT = ("pyproject.toml", "setup.py", "requirements.txt", "Pipfile", "package.json")


@dataclass(frozen=True)
class _Edit:
    file: str
    name: str  # of a package, or PYTHON
    specifiers: tuple[Collection[str], Collection[str]]  # on the base, and on HEAD

    def __str__(self) -> str:
        old, new = (
            " or ".join(sorted(s.strip("=.*") or "any version" for s in each)) or "absent"
            for each in self.specifiers
        )
        return f"{self.file} changes {self.name} from {old} to {new}"


class UnappliedFiles:
    """Finds edits that no side got. Only one to Python or an imported package fails a case."""

    def __init__(
        self, changed: Sequence[str], applied: Collection[str], sides: Sequence[SideSetup]
    ) -> None:
        """Find the changed dependency files. Each side has the pins of the `applied` ones."""
        self._names = [n for n in changed if is_dependency_file(n) and not is_bystander(n)]
        self._applied, self._sides = applied, sides

    def problem(self, base: Observations, head: Observations) -> str | None:
        if (
            not self._edits
            or base.subject.setup.overrides.python != head.subject.setup.overrides.python
        ):
            return None  # the user has given the sides their interpreters
        with contextlib.suppress(CaseError):  # the case reports it
            pair = [interpreter_of(s.subject.environment(), s.subject.host) for s in (base, head)]
            imported = base.imported | head.imported
            used = [name for s in (base, head) for name in s.own_files]
            recipe = head.subject.setup.recipe
            for edit in (e for e in self._edits if not (recipe and e.file in recipe.names)):
                if _is_missed(edit, pair, imported) and self._bears_on(edit.file, used):
                    return (
                        f"{edit}, but both sides ran with {_version(pair[1], edit.name)}, as "
                        "perfsuite cannot install from that file. Give each side its own with "
                        "`build` or with --base-python, or accept `comparison`."
                    )
        return None

    @property
    def may_matter(self) -> bool:
        return bool(self._edits)

    @cached_property
    def _edits(self) -> list[_Edit]:
        return [edit for name in self._names for edit in self._edits_of(name)]

    def _edits_of(self, file: str) -> Iterator[_Edit]:
        paths = [(side.checkout or side.root) / file for side in self._sides]
        if all(map(Path.is_file, paths)):  # a file that only one side has changes no version
            old, new = (stated_versions(p, pins_are_applied=file in self._applied) for p in paths)
            for name in sorted({*old, *new}):
                if old.get(name) != new.get(name):
                    yield _Edit(file, name, (old.get(name, ()), new.get(name, ())))

    def _bears_on(self, file: str, used: Collection[str]) -> bool:
        """Say whether the case is in, or uses, the nearest project above the file."""
        side = self._sides[-1]
        top = side.checkout or side.root
        for folder in PurePosixPath(file).parents[:-1]:
            is_marked = any((top / folder / mark).exists() for mark in _MARKS_OF_A_PROJECT)
            if is_marked and (
                any((top / folder).rglob("*.py")) or any((top / folder).glob("*.json"))
            ):
                is_used = any(PurePosixPath(name).is_relative_to(folder) for name in used)
                return is_used or side.root.is_relative_to(top / folder)
        return True


def _is_missed(edit: _Edit, pair: Sequence[Interpreter], imported: Collection[str]) -> bool:
    """Say whether the case needs the edited package, yet both sides ran the same version."""
    version, package = _version(pair[1], edit.name), pair[1].packages.get(edit.name)
    if _version(pair[0], edit.name) != version:
        return False
    if edit.name != PYTHON and (package is None or package.modules.isdisjoint(imported)):
        return False
    own = (set(one) - set(other) or one for one, other in (edit.specifiers, edit.specifiers[::-1]))
    # A lock also lists the ranges that its packages ask for, which say less than its own version.
    stated = [[s for s in each if s.startswith("==")] or each for each in own if each]
    is_met = all(any(allows(specifier, version) for specifier in each) for each in stated)
    if len(stated) == 2:
        return not is_met
    if edit.name == PYTHON:
        return False
    # One side does not name it, and so has it only if another package brings it along.
    needs = (need for other in pair[1].packages.values() for need in other.requires)
    is_there_anyway = any(name_of(n) == edit.name and pair[1].holds(n.marker) for n in needs)
    return not (is_met and is_there_anyway)


def _version(interpreter: Interpreter, name: str) -> str:
    if name == PYTHON:
        return ".".join(interpreter.version.split(".")[:2])
    return interpreter.packages[name].version if name in interpreter.packages else ""
