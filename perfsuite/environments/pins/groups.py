"""Which of a project's extras, groups and further requirements files an environment has."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from packaging.markers import Marker
from packaging.requirements import Requirement

from perfsuite.environments.build_kinds import is_cuda_library, kind_of
from perfsuite.environments.interpreter import Interpreter, name_of
from perfsuite.environments.pins.files import SECOND_FILE
from perfsuite.environments.pins.pin import UNREADABLE, Pin


def pins_that_count(
    older: Collection[Pin], newer: Collection[Pin], interpreter: Interpreter, own: Collection[str]
) -> list[set[Pin]]:
    """Each side's pins for this environment, with no markers or groups left on them.

    `own` names the installed packages that are the project itself.
    """
    sides = [set(_for_platform(pins, interpreter)) for pins in (older, newer)]
    groups = _Groups(sides, interpreter, own)
    had = {group for group in {pin.group for pins in sides for pin in pins} if groups.has(group)}
    return [
        {replace(pin, group="") for pin in pins if pin.group in had or groups.is_in_use(pin)}
        for pins in sides
    ]


def requirements_of(pins: Iterable[Pin]) -> list[Requirement]:
    """Their names and extras, from which to follow what they need."""
    return [Requirement(pin.with_extras) for pin in pins if pin.has_name]


def _for_platform(pins: Collection[Pin], interpreter: Interpreter) -> Iterator[Pin]:
    # A file that was compiled for a GPU lists its libraries, which a CPU build has no use for.
    is_cpu_only = any(kind_of(each.version) == "cpu" for each in interpreter.packages.values())
    for pin in pins:
        if pin.name != UNREADABLE and interpreter.holds(Marker(pin.marker) if pin.marker else None):
            is_useless = is_cpu_only and is_cuda_library(pin.name)
            yield replace(pin, marker="", only_limits=pin.only_limits or is_useless)


class _Groups:
    """Nothing records which groups were installed, so this goes by the packages that are there."""

    def __init__(
        self, sides: list[set[Pin]], interpreter: Interpreter, own: Collection[str]
    ) -> None:
        self._sides, self._interpreter = sides, interpreter
        required = (pin for pins in sides for pin in pins if not (pin.group or pin.only_limits))
        self._required = interpreter.closure(requirements_of(required))
        others = (Pin(name) for name in interpreter.packages if name not in own)
        needs = interpreter.needs(requirements_of(others))
        self._needed_by_others = {name_of(need) for asker, need in needs if asker}

    def has(self, group: str) -> bool:
        if not group:
            return True
        older, newer = (
            [p for p in s if p.group == group and not p.only_limits] for s in self._sides
        )
        # An environment is usually made for the newer side. One that has only the older side's
        # list must have it for no other reason, or a small extra would bring in a large one.
        if self._has_all(newer) and self._names(newer) - self._required:
            return True
        if self._has_all(older) and self._names(older) - self._required - self._needed_by_others:
            return True
        # Where it only narrows what is there anyway, the versions tell.
        return self._has_all([*older, *newer]) and any(
            pins and all(map(self._is_met, pins)) for pins in (older, newer)
        )

    def is_in_use(self, pin: Pin) -> bool:
        """Whether it is a further file's line, and one side's version of it is installed."""
        if not pin.group.startswith(SECOND_FILE):
            return False
        lines = [[p for p in s if (p.group, p.name) == (pin.group, pin.name)] for s in self._sides]
        return all(lines) and any(self._is_met(p) and self._has_all([p]) for s in lines for p in s)

    def _names(self, pins: Iterable[Pin]) -> set[str]:
        return {pin.name for pin in pins}

    def _is_met(self, pin: Pin) -> bool:
        return self._interpreter.has(pin.name, pin.specifier)

    def _has_all(self, pins: Collection[Pin]) -> bool:
        packages = self._interpreter.packages
        needs = self._interpreter.needs(requirements_of(pins), within=lambda _: False)
        return all(name_of(need) in packages for _, need in needs) and all(
            kind_of(pin.version) == kind_of(packages[pin.name].version)
            for pin in pins
            if kind_of(pin.version)
        )
