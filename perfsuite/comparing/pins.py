"""Finds which of the differing pins a case depends on, and gives each side its own."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from perfsuite.base.files import digest_value
from perfsuite.base.log import log
from perfsuite.environments.environment import Side, environment_for
from perfsuite.environments.packages import packages_of
from perfsuite.environments.pins.files import Listed, read_both
from perfsuite.environments.pins.wanted import Wanted, unreadable, wanted_by
from perfsuite.environments.requirements import package_name
from perfsuite.errors import CaseError
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case
from perfsuite.measuring.case_on_side import CaseOnSide


@dataclass(frozen=True)
class _Needs:
    """Of one side on one engine."""

    side: Side
    wanted: Mapping[str, Wanted]
    installed: Mapping[str, str]

    @property
    def unmet(self) -> set[str]:
        return {n for n, each in self.wanted.items() if not each.is_met_by(self.installed.get(n))}

    @property
    def absent(self) -> set[str]:
        return self.wanted.keys() - self.installed.keys()

    def side_with(self, names: Collection[str]) -> Side:
        if self.side.failure or self.unmet.isdisjoint(names):
            return self.side
        # Those that are met go too, or pip could replace one while it installs another.
        chosen = [self.wanted[name] for name in sorted(self.wanted.keys() & set(names))]
        options = dict.fromkeys(each.options for each in chosen)
        return replace(
            self.side,
            pins=[each.requirement for each in chosen],
            pip_options=[word for each in options for word in each],
            failure=next((each.conflict for each in chosen if each.conflict), None),
        )


class Pins:
    def __init__(self, sides: Sequence[Side], lists: Sequence[Listed], host: Host) -> None:
        """Of two sides, with their matrices' `pins`."""
        self._sides = sides
        self._pins = read_both(sides, lists)
        self._host = host
        self._needs: dict[str, _Needs] = {}

    def sides_for(self, cases: Sequence[Case | None]) -> list[Side]:
        """Each side as it runs its case. None stands for a side that will not run."""
        if self._pins[0] == self._pins[1]:
            return list(self._sides)
        running = {n: (case, self._needs_of(n, case)) for n, case in enumerate(cases) if case}
        used = self._used(list(running.values()))
        return [
            running[n][1].side_with(used) if n in running else side
            for n, side in enumerate(self._sides)
        ]

    def _used(self, running: Sequence[tuple[Case, _Needs]]) -> set[str]:
        """Another version may import other packages, so look again until none is new."""
        changed = {name for _, needs in running for name in needs.wanted}
        unmet = {name for _, needs in running for name in needs.unmet}
        one_sided = {n for n in changed if not all(n in needs.wanted for _, needs in running)}
        used: set[str] = set()
        looked: dict[int, Side] = {}
        if unmet:
            log.info(f"finding which of the changed pins {running[-1][0].id} depends on")
        while unmet - used:
            known = set(used)
            for index, (case, needs) in enumerate(running):
                if (side := needs.side_with(used)) != looked.get(index) and not side.failure:
                    looked[index] = side
                    found = self._survey(CaseOnSide(case, side, self._host), needs, changed, used)
                    # It imports what only the other pins, which may have replaced one of its own.
                    is_replaced = found & (needs.installed.keys() - needs.wanted.keys())
                    used |= found | (needs.absent & one_sided if is_replaced else set())
            if used == known:
                break
        return used

    def _survey(
        self, subject: CaseOnSide, needs: _Needs, changed: set[str], used: set[str]
    ) -> set[str]:
        with subject.lock.shared():
            try:
                worker = subject.start_worker()
            except CaseError:
                return set()  # the case will report it
            try:
                with closing(worker):
                    calls = subject.case.engine.traits.is_called
                    seen = worker.request("survey", spec=subject.spec, calls=calls, of=[*changed])
            except CaseError:
                return needs.unmet  # a crash, which any of them may mend
        found = set(seen["used"])
        # A module's name need not be its package's.
        stuck = seen["lacks_a_module"] and needs.unmet.isdisjoint(found - used)
        return found | needs.absent if stuck else found

    def _needs_of(self, index: int, case: Case) -> _Needs:
        key = digest_value([index, case.engine.kind, case.engine.options])
        if key not in self._needs:
            side, own, other = self._sides[index], self._pins[index], self._pins[1 - index]
            side = replace(side, failure=side.failure or unreadable(own, other))
            self._needs[key] = _Needs(side, {}, {})
            with contextlib.suppress(CaseError), self._host.lock.shared():  # the case reports it
                packages = packages_of(environment_for(side, case.engine, self._host))
                installed = {name: package.version for name, package in packages.items()}
                engine = [*case.engine.traits.requires, *case.engine.options.get("requires", ())]
                # Workers run the parent's perfsuite, whichever is pinned.
                settled = {"perfsuite", *map(package_name, [*engine, *side.overrides.requires])}
                differing = wanted_by(own, other, installed)
                wanted = {name: each for name, each in differing.items() if name not in settled}
                self._needs[key] = _Needs(side, wanted, installed)
        return self._needs[key]
