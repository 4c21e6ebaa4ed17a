"""Gives a side a real environment: the user's, with that side's own differences applied."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.markers import Marker

from perfsuite.base.cache import Cache
from perfsuite.base.extras import extras_for, lacking, requirements_in
from perfsuite.base.files import digest_value
from perfsuite.environments.interpreter import Interpreter, Package, name_of, packages_in
from perfsuite.environments.layer import install_layer
from perfsuite.environments.linking import link_environment
from perfsuite.environments.pins.amendment import Amendment, Wanted
from perfsuite.environments.pins.groups import requirements_of
from perfsuite.environments.pins.pin import Pin
from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case


@dataclass(frozen=True)
class Amended:
    python: str
    absent: tuple[str, ...] = ()
    first_folders: Sequence[Path] = ()  # folders to import from before the project's own


def asked_for(side: SideSetup, case: Case) -> list[Pin]:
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
    side: SideSetup,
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
    # Some code asks for its own package's version, and neither conda nor pixi has installed that.
    lacks = [p.info for p in copies_of_the_project(users, side) if not interpreter.has(p.name)]
    if not (layer or absent):
        return Amended(interpreter.python, first_folders=_folder_of(lacks, host))

    def link() -> Path:
        folder = host.new_folder() / "env"
        link_environment(folder, interpreter, layer, absent)
        return folder

    key = digest_value(
        ["linked", interpreter.python, list(map(str, interpreter.sites)), str(layer), absent]
    )
    folder = host.once(key, link)
    clashing = _clashing(layer / interpreter.site, side) if layer and asked else []
    first = _folder_of([*lacks, *(folder / interpreter.site / name for name in clashing)], host)
    return Amended(str(folder / "bin/python"), tuple(absent), first)


def copies_of_the_project(interpreter: Interpreter, side: SideSetup) -> list[Package]:
    """The installed packages that come from the project's own tree."""
    tops = [top for top in (side.working_tree, side.checkout) if top]
    return [
        package
        for package in interpreter.packages.values()
        if package.source_folder not in interpreter.sites
        and any(package.source_folder.resolve().is_relative_to(top) for top in tops)
    ]


def _extras_of(case: Case) -> set[str]:
    return extras_for(case.engine.kind, case.workload.kind, case.workload.options.get("dataset"))


def _lacking(
    made: Interpreter, users: Interpreter, amendment: Amendment, case: Case
) -> Iterator[Pin]:
    """What the user installs with pip once conda or pixi has made an environment."""
    extras = _extras_of(case)
    for need in lacking(extras, made.packages) if extras else ():
        if (name := name_of(need)) in users.packages:
            yield Pin(name, f"=={users.packages[name].version}")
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
    for_engine = requirements_in(_extras_of(case))
    needed = whole.closure([*requirements_of(staying), *for_engine])
    return doubtful - needed - set(amendment.projects)


def _clashing(new: Path, side: SideSetup) -> list[str]:
    """A release that is asked for by name wins over the project's own code of that name."""
    own = {path.stem for folder in side.import_folders for path in folder.iterdir()}
    return [path.name for path in new.glob("[!_]*") if path.name.partition(".")[0] in own]


def _folder_of(entries: Sequence[Path], host: Host) -> list[Path]:
    """A folder with a link to each of them, unless there is none."""

    def link() -> list[Path]:
        folder = host.new_folder() / "site-packages"
        folder.mkdir()
        for entry in entries:
            (folder / entry.name).symlink_to(entry)
        return [folder]

    return host.once(digest_value(list(map(str, entries))), link) if entries else []
