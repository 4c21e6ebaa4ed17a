"""Gives a side a real environment: the user's, with that side's own differences applied."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.markers import Marker

from perfsuite.base.cache import Cache
from perfsuite.base.extras import extras_for, lacking, requirements_in
from perfsuite.base.files import digest_value
from perfsuite.environments.interpreter import Interpreter, name_of, packages_in
from perfsuite.environments.layer import install_layer
from perfsuite.environments.linking import link_environment
from perfsuite.environments.pins.amendment import Amendment, Wanted
from perfsuite.environments.pins.groups import requirements_of
from perfsuite.environments.pins.pin import Pin
from perfsuite.environments.side import Side
from perfsuite.errors import CaseError
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case


@dataclass(frozen=True)
class Amended:
    python: str
    absent: tuple[str, ...] = ()
    before_project: Sequence[Path] = ()  # folders to import from before the project's own


def asked_for(side: Side, case: Case) -> list[Pin]:
    """What outranks the project's pins. Of two for one package, the later counts."""
    found = []
    engine = case.engine
    for written in (
        *engine.traits.requires,
        *engine.options.get("requires", ()),
        *side.overrides.requires,
    ):
        if written.lstrip().startswith("-"):
            raise CaseError(
                f"{written!r} is an option, not a requirement. "
                "Set pip's options in the engine's `env`, as in PIP_INDEX_URL."
            )
        try:
            pin = Pin.of(written)
        except ValueError as error:
            raise CaseError(f"{written!r} is not a requirement: {error}") from None
        found.append(pin)
    return found


def amend(
    interpreter: Interpreter,
    users: Interpreter,
    side: Side,
    case: Case,
    variables: Mapping[str, str],
    host: Host,
    cache: Cache,
) -> Amended:
    """`interpreter` is the user's own, unless conda or pixi has made one for the side."""
    amendment = side.amendment or Amendment()
    pins = asked_for(side, case)
    asked = {p.name: p for p in pins if interpreter.holds(Marker(p.marker) if p.marker else None)}
    wanted = {each.pin.name: each for each in amendment.wanted}
    if side.recipe:
        wanted = {
            pin.name: Wanted(pin) for pin in _lacking(interpreter, users, amendment, case)
        } | wanted
    wanted |= {name: Wanted(pin) for name, pin in asked.items()}
    amendment = replace(amendment, wanted=list(wanted.values()))
    layer = install_layer(
        interpreter,
        amendment,
        root=side.root,
        env=variables,
        timeout=case.settings.timeout,
        store=cache,
    )
    if layer and not packages_in(layer / interpreter.site):
        layer = None
    absent = sorted(_absent(interpreter, layer, amendment, list(asked.values()), case))
    if not (layer or absent):
        return Amended(interpreter.python)

    def link() -> Path:
        folder = host.new_folder() / "env"
        link_environment(folder, interpreter, layer, absent)
        return folder

    key = digest_value(
        ["linked", interpreter.python, list(map(str, interpreter.sites)), str(layer), absent]
    )
    folder = host.once(key, link)
    first = _before_project(
        folder / interpreter.site, layer and layer / interpreter.site, side, host
    )
    return Amended(str(folder / "bin/python"), tuple(absent), first if asked else ())


def _lacking(
    made: Interpreter, users: Interpreter, amendment: Amendment, case: Case
) -> Iterator[Pin]:
    """What the user installs with pip once conda or pixi has made an environment."""
    for need in lacking(extras_for(case.engine.kind, case.workload.kind), made.packages):
        if (name := name_of(need)) in users.packages:
            yield Pin(name, f"=={users.packages[name].version}")
        elif name == "numpy":
            yield Pin(name)
    yield from (p for p in amendment.required if not (p.only_limits or made.has(p.name)))


def _absent(
    users: Interpreter, layer: Path | None, amendment: Amendment, asked: Collection[Pin], case: Case
) -> set[str]:
    """What only the other side's pins bring, and nothing that stays on this side needs."""
    whole = users.with_layer(layer) if layer else users
    doubtful = users.closure(requirements_of(amendment.rivals)) & whole.packages.keys()
    if not doubtful:
        return set()
    others = whole.packages.keys() - doubtful - set(amendment.projects)
    staying = [*amendment.required, *asked, *map(Pin, [*others, *amendment.kept])]
    for_engine = requirements_in(extras_for(case.engine.kind, case.workload.kind))
    needed = whole.closure([*requirements_of(staying), *for_engine])
    return doubtful - needed - set(amendment.projects)


def _before_project(site: Path, new: Path | None, side: Side, host: Host) -> list[Path]:
    """A release that is asked for by name wins over the project's own code of that name."""
    names = [path.name for path in new.iterdir()] if new else []
    stems = {name: name.partition(".")[0] for name in names if not name.startswith("__")}
    own = {path.stem for folder in side.import_folders for path in folder.iterdir()}
    if not (clashing := [name for name, stem in stems.items() if stem in own]):
        return []
    folder = host.new_folder() / "site-packages"
    folder.mkdir()
    for name in clashing:
        (folder / name).symlink_to(site / name)
    return [folder]
