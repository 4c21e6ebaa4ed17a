"""What a side asks for of each package whose pins differ from the other side's."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from perfsuite.environments.build_kinds import kind_of
from perfsuite.environments.interpreter import Interpreter, allows
from perfsuite.environments.pins.amendment import Amendment, Wanted
from perfsuite.environments.pins.files import Declared
from perfsuite.environments.pins.groups import pins_that_count
from perfsuite.environments.pins.pin import UNREADABLE, Pin
from perfsuite.errors import SetupError

_HINT = "Name the files that count in defaults.pins"


def amendment_for(
    own: Declared,
    other: Declared,
    interpreter: Interpreter,
    *,
    is_newer: bool,
    projects: Collection[str] = (),
    settled: Collection[str] = (),
) -> Amendment:
    """Raises SetupError if the side's pins cannot be read, or contradict each other.

    `projects` are installed copies of the project, and `settled` the names that outrank pins.
    """
    # What both sides have, they have alike, whatever it means.
    for line in sorted(own.pins - other.pins):
        if line.name == UNREADABLE:
            raise SetupError(f"its pins cannot be read. In {line.file}: {line.source}. {_HINT}")
    # A folder of the project's that a pin names is a package like any other.
    pinned = {pin.name for pin in own.pins | other.pins}
    projects = sorted({*projects, *own.projects, *other.projects} - pinned)
    order = 1 if is_newer else -1
    older, newer = (other.pins, own.pins)[::order]
    counted = pins_that_count(older, newer, interpreter, projects)[::-order]
    mine, theirs = (_by_name(pins, interpreter) for pins in counted)
    wanted, limits, required, rivals, uncapped = [], [], [], [], []
    for name in sorted({*mine, *theirs} - {*settled}):
        pin, rival = _merged(mine[name], theirs[name]), _merged(theirs[name], mine[name])
        # A lock that has the package on both sides keeps it, whoever it is there for.
        if pin and (not pin.only_limits or (rival and rival.only_limits and pin.is_locked)):
            required.append(pin)
        if pin and rival and _are_alike(pin, rival):
            limits.append(pin)
            continue
        if pin and (name in interpreter.packages or not pin.only_limits):
            _refuse_contradiction(mine[name] - theirs[name], pin)
            wanted.append(Wanted(pin, rival))
        elif pin:
            limits.append(pin)
        if rival and own.is_complete and (rival.is_locked or not rival.only_limits):
            rivals.append(rival)
        free = pin or Pin(name)
        if rival and (pin or own.is_complete) and interpreter.has(name) and _lifts_cap(free, rival):
            uncapped.append(Wanted(free, rival))
    return Amendment(wanted, limits, required, rivals, uncapped, projects)


def _lifts_cap(pin: Pin, rival: Pin) -> bool:
    dropped = {*SpecifierSet(rival.specifier)} - {*SpecifierSet(pin.specifier)}
    return not pin.is_exact and any(not each.operator.startswith(">") for each in dropped)


def _are_alike(pin: Pin, rival: Pin) -> bool:
    """A lock gains hashes as wheels are added for new platforms, which changes nothing here."""
    if replace(pin, hashes=()) != replace(rival, hashes=()):
        return False
    return not (pin.hashes and rival.hashes and set(pin.hashes).isdisjoint(rival.hashes))


def _by_name(pins: Iterable[Pin], interpreter: Interpreter) -> Mapping[str, set[Pin]]:
    found = defaultdict(set)
    for pin in sorted(pins):
        found[pin.name].add(pin)
    # Of several builds, such as 2.9.0+cpu and 2.9.0+cu130, the installed kind is the one in use.
    for name in found.keys() & interpreter.packages.keys():
        kind = kind_of(interpreter.packages[name].version)
        exact = {pin for pin in found[name] if pin.version}
        if any(kind_of(pin.version) == kind for pin in exact):
            others = {pin for pin in exact if kind_of(pin.version) != kind}
            found[name] -= {pin for pin in others if pin.is_locked or kind_of(pin.version)}
    return found


def _merged(own: set[Pin], other: set[Pin]) -> Pin | None:
    """One pin for all of a side's. What has changed counts, and an unchanged pin narrows it."""
    if not own:
        return None
    changed, unchanged = sorted(own - other or own), sorted(own & other)
    ranges = ",".join(pin.specifier for pin in changed if not pin.is_exact)
    exact = [
        p for p in (*changed, *unchanged) if p.source or (p.version and allows(ranges, p.version))
    ]
    # A lock names the commit, where pyproject.toml names a branch, and it has the hashes.
    exact.sort(key=lambda pin: (pin not in changed, not pin.source, not pin.is_locked))
    if exact:
        chosen = exact[0]
    else:
        limits = [*changed, *(pin for pin in unchanged if not pin.is_exact)]
        specifier = str(SpecifierSet(",".join(pin.specifier for pin in limits)))
        chosen = replace(changed[0], specifier=specifier)
    ordered = sorted(own)
    return replace(
        chosen,
        extras=tuple(sorted({extra for pin in ordered for extra in pin.extras})),
        only_limits=all(pin.only_limits for pin in ordered),
        index=tuple(dict.fromkeys(line for pin in ordered for line in pin.index)),
        access=tuple(dict.fromkeys(line for pin in ordered for line in pin.access)),
        build_options=next((pin.build_options for pin in ordered if pin.build_options), ()),
    )


def _refuse_contradiction(changed: Collection[Pin], merged: Pin) -> None:
    versions = [merged.version] if merged.version else [p.version for p in changed if p.version]
    fitting = (v for v in versions if all(allows(pin.specifier, v) for pin in changed))
    if versions and not merged.source and not any(fitting):
        shown = " and ".join(f"{p.specifier} in {p.file}" for p in sorted(changed) if p.specifier)
        raise SetupError(
            f"{merged.name} is pinned to {shown}. {_HINT}, "
            "or the version in the engine's `requires`"
        )
