"""What a side asks for of each package whose pins differ from the other side's."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from perfsuite.environments.pins.pin import UNREADABLE, Pin

_HINT = "Name the files that count in defaults.pins"
_OR_REQUIRES = "or the version in the engine's `requires`"
# Any extra or group may be the one that is installed.
_ABOUT_AN_EXTRA = re.compile(r'extra (==|!=) "[^"]*"|"[^"]*" (not )?in (extras|dependency_groups)')


@dataclass(frozen=True)
class Wanted:
    requirement: str  # for pip
    specifier: str | None = None  # None for a wheel, a folder or a commit
    content: str = ""
    options: tuple[str, ...] = field(default=(), compare=False)
    conflict: str | None = None  # why no version will do

    def is_met_by(self, version: str | None) -> bool:
        if version is None or self.specifier is None or self.conflict:
            return False
        return _allows(self.specifier, version)


def unreadable(own: Collection[Pin], other: Collection[Pin]) -> str | None:
    """What both sides have, they have alike, whatever it means."""
    for pin in sorted(own):
        if pin.name == UNREADABLE and pin not in other:
            return f"its pins cannot be read. In {pin.file}: {pin.source}. {_HINT}"
    return None


def wanted_by(
    own: Collection[Pin], other: Collection[Pin], installed: Mapping[str, str]
) -> dict[str, Wanted]:
    """Of the packages that this side pins, and the other does not pin alike.

    `installed` has versions by name, with the interpreter's as "python".
    """
    mine, theirs = _by_name(own, installed), _by_name(other, installed)
    found = {}
    for name, pins in mine.items():
        if pins != theirs[name]:
            wanted = _wanted(pins, theirs[name])
            if not theirs[name] or wanted != _wanted(theirs[name], pins):
                found[name] = wanted
    return found


def _by_name(pins: Iterable[Pin], installed: Mapping[str, str]) -> Mapping[str, set[Pin]]:
    found = defaultdict(set)
    for pin in sorted(pins):
        if pin.name != UNREADABLE and _holds(pin.marker, installed["python"]):
            found[pin.name].add(replace(pin, marker=""))
    # Of several builds, such as 2.9.0+cpu and 2.9.0+cu130, the installed kind is the one in use.
    for name in found.keys() & installed.keys():
        build = installed[name].partition("+")[2]
        exact = set(filter(_version, found[name]))
        if alike := {pin for pin in exact if _version(pin).partition("+")[2] == build}:
            found[name] -= {pin for pin in exact - alike if _public(pin) in map(_public, alike)}
    return found


def _holds(marker: str, python: str) -> bool:
    variables = {"python_full_version": python, "python_version": ".".join(python.split(".")[:2])}
    marker = _ABOUT_AN_EXTRA.sub('os_name != ""', marker)
    try:
        return not marker or Marker(marker).evaluate(variables)
    except (ValueError, KeyError):  # a comparison that has no meaning
        return True


def _public(pin: Pin) -> str:
    return _version(pin).partition("+")[0]


def _wanted(own: set[Pin], other: set[Pin]) -> Wanted:
    """What has changed counts. An unchanged pin narrows it, as a lock does a range."""
    chosen = sorted(own - other or own)
    if not any(map(_is_exact, chosen)):
        limits = ",".join(pin.specifier for pin in chosen)
        exact = filter(_is_exact, sorted(own & other))
        chosen += [pin for pin in exact if pin.source or _allows(limits, _version(pin))][:1]
    name, options = chosen[0].name, tuple(word for pin in chosen for word in pin.options)
    # A lock names the commit, where pyproject.toml names a branch.
    if direct := [pin for pin in chosen if pin.source]:
        best = next((p for p in direct if "lock" in p.file.rpartition("/")[2]), direct[0])
        return Wanted(best.source, None, best.content, options)
    exact_pins = list(filter(_is_exact, chosen))
    fitting = [p for p in exact_pins if all(_allows(c.specifier, _version(p)) for c in chosen)]
    if exact_pins and not fitting:
        shown = " and ".join(f"{pin.specifier} in {pin.file}" for pin in chosen if pin.specifier)
        return Wanted(name, conflict=f"{name} is pinned to {shown}. {_HINT}, {_OR_REQUIRES}")
    specifier = str(SpecifierSet(",".join(pin.specifier for pin in fitting[:1] or chosen)))
    extras = ",".join(sorted({pin.extras for pin in chosen} - {""}))
    return Wanted(f"{name}{extras and f'[{extras}]'}{specifier}", specifier, options=options)


def _is_exact(pin: Pin) -> bool:
    return bool(pin.source or _version(pin))


def _version(pin: Pin) -> str:
    exact = re.search(r"===?([^,*]+)(,|$)", pin.specifier)
    return exact[1] if exact else ""


def _allows(specifier: str, version: str) -> bool:
    try:
        return SpecifierSet(specifier).contains(version, prereleases=True)
    except ValueError:  # a version from before the standard
        return False
