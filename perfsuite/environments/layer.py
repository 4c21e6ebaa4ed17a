"""Installs what a side needs beyond the user's packages, into a folder of the cache."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement

from perfsuite.base.cache import Cache
from perfsuite.environments.build_kinds import is_cuda_library, kind_of
from perfsuite.environments.interpreter import Interpreter, allows, name_of, packages_in
from perfsuite.environments.pins.amendment import Amendment, Wanted
from perfsuite.environments.pins.groups import requirements_of
from perfsuite.environments.pins.pin import Pin
from perfsuite.environments.pip import Pip, installing
from perfsuite.environments.requirements import branch_commit, local_content, local_path
from perfsuite.errors import CaseError
from perfsuite.host.programs import TimedOutError

_MOST_ROUNDS = 20
_TO_ASK_FOR_A_KIND = (
    "Give pip an index that has that kind, as in PIP_EXTRA_INDEX_URL, or name the build that you "
    "mean: `==VERSION+KIND`, or `===VERSION` for one that has no kind in its version"
)


def install_layer(
    interpreter: Interpreter,
    amendment: Amendment,
    *,
    root: Path,
    env: Mapping[str, str],
    timeout: float,
    store: Cache,
) -> Path | None:
    """The prefix that holds the new packages. None if the interpreter has all that is wanted."""
    needs = interpreter.needs(
        requirements_of(w.pin for w in amendment.wanted), within=lambda _: False
    )
    is_met = all(interpreter.has(name_of(need), str(need.specifier)) for _, need in needs)
    is_met &= not any(_may_need_install(each, interpreter) for each in amendment.wanted)
    if is_met and not amendment.uncapped:
        return None
    sources = [each.pin.source for each in amendment.wanted if each.pin.source]
    # Workers write no bytecode, and load more slowly and with more memory where there is none. So
    # a package gets it only if the release that the other side may run has it.
    replaced = (interpreter.packages.get(each.pin.name) for each in amendment.wanted)
    uncompiled = sorted(each.name for each in replaced if each and not each.has_bytecode)
    key = {
        "uncompiled": uncompiled,
        "interpreter": [interpreter.build, {n: p.version for n, p in interpreter.packages.items()}],
        "asked": asdict(replace(amendment, rivals=(), projects=(), kept=())),
        "sources": [_content(source, root, timeout) for source in sources],
        "pip": {name: value for name, value in env.items() if name.startswith("PIP_")},
    }

    def build(folder: Path) -> None:
        pip = Pip(interpreter, folder, root, env, timeout)
        with pip.working():
            _Installation(pip, amendment, store).run()
        pip.compile(p for p in packages_in(folder / interpreter.site) if p.name not in uncompiled)

    return store.fetch("layers", key, build)


def _may_need_install(wanted: Wanted, interpreter: Interpreter) -> bool:
    is_met = interpreter.has(wanted.pin.name, wanted.pin.specifier)
    return not is_met or wanted.is_other_build


def _content(source: str, root: Path, timeout: float) -> str | None:
    """A wheel, a project on disk or a git branch can change under the same name."""
    path = local_path(source, root)
    return local_content(path) if path else branch_commit(source, root, timeout)


class _Installation:
    """Goes in rounds: exact pins by themselves, and then whatever those turn out to need.

    So a lock takes one call of pip, a package that nothing objects to keeps its version, and a
    change of a package's kind of build is seen before it is downloaded.
    """

    def __init__(self, pip: Pip, amendment: Amendment, store: Cache) -> None:
        self._pip, self._amendment, self._emit = pip, amendment, store.emit
        self._before = self._now = pip.interpreter
        self._wanted = {each.pin.name: each for each in amendment.wanted}
        self._limits = {pin.name: pin for pin in amendment.limits}
        self._offered = cache(pip.versions_of)
        self._tried_alone: set[str] = set()
        self._other_kinds: set[str] = set()  # the packages of which another was asked for

    def run(self) -> None:
        self._install(list(filter(None, map(self._to_install, self._amendment.wanted))))
        if newer := list(filter(None, map(self._past_its_cap, self._amendment.uncapped))):
            self._install(newer)

    def _install(self, pending: list[Pin]) -> None:
        for _ in range(_MOST_ROUNDS):
            alone = [pin for pin in pending if pin.is_exact or self._is_other_build(pin)]
            if pending:
                self._emit("progress", installing(alone or pending))
            if alone:
                self._pip.install_alone(alone)
            elif pending:
                self._resolve(pending)
            self._now = self._before.with_layer(self._pip.layer)
            self._require_same_kinds()
            waiting = [pin for pin in pending if alone and pin not in alone]
            pending = list({pin.name: pin for pin in (*self._unmet(), *waiting)}.values())
            if not pending:
                return
        raise CaseError(f"no versions were found that agree: {' '.join(map(str, pending))}")

    def _resolve(self, pending: Sequence[Pin]) -> None:
        try:
            self._pip.resolve(pending, list(self._constraints(pending)))
        except TimedOutError:
            raise
        except CaseError:
            # pip had to keep each package that has a kind of build, and they may need another
            # release of one. With them installed alone, the next round looks for it.
            if not any(map(self._installed_kind, self._before.packages)):
                raise
            if any(pin.name in self._tried_alone for pin in pending):
                raise
            self._tried_alone.update(pin.name for pin in pending)
            self._pip.install_alone(pending)

    @property
    def _new(self) -> set[str]:
        return {n for n, p in self._now.packages.items() if p is not self._before.packages.get(n)}

    def _is_other_build(self, pin: Pin) -> bool:
        wanted = self._wanted.get(pin.name)
        return bool(wanted and wanted.is_other_build and pin.name not in self._new)

    def _to_install(self, wanted: Wanted) -> Pin | None:
        pin, rival = wanted.pin, wanted.rival
        if self._asks_for_other_kind(wanted):
            self._other_kinds.add(pin.name)
            is_there = kind_of(pin.version) and self._before.has(pin.name, pin.specifier)
            return None if is_there else pin
        is_met = self._before.has(pin.name, pin.specifier)
        only_index_differs = rival and replace(pin, index=rival.index) == rival
        if is_met and (
            not wanted.is_other_build or (only_index_differs and self._installed_kind(pin.name))
        ):
            return None
        return self._of_same_kind(pin)

    def _past_its_cap(self, wanted: Wanted) -> Pin | None:
        """A fresh install takes the newest release that fits, and the change is there to let it."""
        pin, needs = wanted.pin, self._now.needs(requirements_of(self._amendment.required))
        asked = [str(need.specifier) for _, need in needs if name_of(need) == pin.name]
        if not asked or pin.name in self._new or wanted.rival is None:
            return None
        within = replace(pin, specifier=",".join(filter(None, [pin.specifier, *asked])))
        newest = self._newest(within, self._installed_kind(pin.name))
        is_newer = newest and allows(f"<{newest.partition('+')[0]}", self._version(pin.name))
        if is_newer and not allows(wanted.rival.specifier, newest):
            return replace(pin, specifier=f"=={newest}")
        return None

    def _asks_for_other_kind(self, wanted: Wanted) -> bool:
        pin, rival = wanted.pin, wanted.rival
        if pin.source or pin.specifier.startswith("===") or kind_of(pin.version):
            return True
        if wanted.names_other_kind:
            return True
        if rival is None or pin.index == rival.index or pin.name not in self._before.packages:
            return False
        # Each index has its own kind, unless the change of indexes was for another package.
        if not self._installed_kind(pin.name):
            return True
        return kind_of(self._newest(pin)) != kind_of(self._newest(rival))

    def _of_same_kind(self, pin: Pin) -> Pin:
        kind = self._installed_kind(pin.name)
        if not kind or pin.name in self._other_kinds:
            return pin
        if newest := self._newest(pin, kind):
            return replace(pin, specifier=f"=={newest}", hashes=())  # which are another file's
        raise CaseError(
            f"{pin.name} {self._version(pin.name)} is installed, and no index has a +{kind} build "
            f"of {pin}. Another kind of build would be no fair match. {_TO_ASK_FOR_A_KIND}"
        )

    def _newest(self, pin: Pin, kind: str | None = None) -> str:
        versions = (v for v in self._offered(pin) if allows(pin.specifier, v))
        return next((v for v in versions if kind is None or kind_of(v) == kind), "")

    def _version(self, name: str) -> str:
        return self._before.packages[name].version if name in self._before.packages else ""

    def _installed_kind(self, name: str) -> str:
        return kind_of(self._version(name))

    def _require_same_kinds(self) -> None:
        """A version need not tell its kind. Then the libraries that it asks for do."""
        has_cuda = any(map(is_cuda_library, self._before.packages))
        for name in sorted((self._new & self._before.packages.keys()) - self._other_kinds):
            version, needs = self._now.packages[name].version, self._now.needs([Requirement(name)])
            needs_cuda = any(asker == name and is_cuda_library(name_of(n)) for asker, n in needs)
            if kind_of(version) != self._installed_kind(name) or (needs_cuda and not has_cuda):
                kind = "a CUDA build" if needs_cuda else "another kind of build"
                raise CaseError(
                    f"{name} {version} is {kind}, unlike the installed {self._version(name)}, "
                    f"and so would be no fair match. {_TO_ASK_FOR_A_KIND}"
                )

    def _needs_of_new(self) -> Iterator[tuple[str | None, Requirement]]:
        pins, new = [each.pin for each in self._amendment.wanted], self._new
        roots = requirements_of([*pins, *map(Pin, sorted(new))])
        return self._now.needs(roots, within=new.__contains__)

    def _unmet(self) -> Iterator[Pin]:
        asked: dict[str, list[Requirement]] = {}
        for asker, need in self._needs_of_new():
            if asker and name_of(need) not in self._amendment.projects:
                asked.setdefault(name_of(need), []).append(need)
        for name, needs in asked.items():
            specifier = ",".join(filter(None, (str(need.specifier) for need in needs)))
            own = self._own_pin(name)
            # A lock may override what a package asks for.
            is_overridden = own.is_locked and self._now.has(name, own.specifier)
            if self._now.has(name, specifier) or is_overridden:
                continue
            if own.is_exact and (own.is_locked or own.source or allows(specifier, own.version)):
                yield self._of_same_kind(own)
            elif url := next((need.url for need in needs if need.url), None):
                yield Pin(name, source=f"{name} @ {url}")
            else:
                yield self._within_own_pin(Pin(name, specifier, index=self._index), own)
        yield from self._broken_dependents()

    def _within_own_pin(self, needed: Pin, own: Pin) -> Pin:
        """The side's own pin holds too, so that pip names a contradiction between the two."""
        both = ",".join(filter(None, [needed.specifier, own.specifier]))
        pin = replace(needed, specifier=both, index=own.index or needed.index, access=own.access)
        return self._of_same_kind(pin)

    def _broken_dependents(self) -> Iterator[Pin]:
        """The project's packages that do not go with a changed one, and so would be others."""
        new = self._new
        for asker, need in self._now.needs(requirements_of(self._amendment.required)):
            name, specifier = name_of(need), str(need.specifier)
            if asker is None or asker in new or name not in new or self._own_pin(asker).is_exact:
                continue
            if self._before.has(name, specifier) and not self._now.has(name, specifier):
                own = self._own_pin(asker)
                if not self._installed_kind(asker):
                    yield replace(own, extras=(), index=own.index or self._index)

    def _own_pin(self, name: str) -> Pin:
        return self._wanted[name].pin if name in self._wanted else self._limits.get(name, Pin(name))

    @property
    def _index(self) -> tuple[str, ...]:
        """A package's dependencies come from where it does."""
        return tuple(dict.fromkeys(line for w in self._amendment.wanted for line in w.pin.index))

    def _constraints(self, pending: Sequence[Pin]) -> Iterator[Pin]:
        """What pip must not undo while it looks for the rest."""
        for name in self._wanted.keys() | self._limits.keys():
            pin = self._own_pin(name)
            # An unchanged pin that the interpreter does not meet is as unmet on the other side.
            is_stale = (
                name not in self._wanted
                and self._now.has(name)
                and not self._now.has(name, pin.specifier)
            )
            if pin.has_name and pin.specifier and not is_stale:
                yield pin
        for asker, need in self._needs_of_new():
            if asker in self._wanted and self._now.has(name_of(need), str(need.specifier)):
                yield Pin(name_of(need), str(need.specifier))
        asked = {pin.name for pin in pending}
        for name, package in self._now.packages.items():
            is_fixed = kind_of(package.version) or (
                name in self._new and self._own_pin(name).source
            )
            if is_fixed and name not in asked:
                yield Pin(name, f"=={package.version}")
