"""Keeps the account of the changed files while a comparison runs."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from perfsuite.comparing.account.ignored_data import Origin, origins_of_data
from perfsuite.comparing.account.unapplied import UnappliedFiles
from perfsuite.environments.side import SideSetup
from perfsuite.measuring.observations import Observations
from perfsuite.results.comparison import ChangedFile
from perfsuite.worker.open_watch import OpenWatch


class Ledger:
    """Records which cases use each changed file. It relies on cases running one at a time.

    It watches only the changed files, and the ignored data that a changed file names.
    """

    def __init__(
        self,
        changed: Sequence[str],
        sides: Sequence[SideSetup],
        *,
        applied: Mapping[str, str],
        factories: Collection[str],
        unapplied: UnappliedFiles,
    ) -> None:
        """Take the changed files, what some were `applied` to, and the factories' files."""
        self._changed, self._sides, self._applied = changed, sides, applied
        self._factories, self._unapplied = factories, unapplied
        self._users: dict[str, dict[str, None]] = defaultdict(dict)  # each file's cases
        self._watch: OpenWatch | None = None

    @contextlib.contextmanager
    def turn_of(self, case_id: str, sides: Sequence[Observations]) -> Iterator[None]:
        """Credit the case with the files that are opened or loaded inside this block."""
        if self._watch is None and self._watched:
            with contextlib.suppress(OSError):
                self._watch = OpenWatch(self._watched)
        self._opened()  # Discard what the set-up or another case has opened.
        yield
        loaded = (name for side in sides for name in side.own_files)
        for name in self._opened().union(set(self._changed).intersection(loaded)):
            self._users[name][case_id] = None

    @property
    def is_in_doubt(self) -> bool:
        """Say whether only running a case can show that the change has been compared."""
        return bool(self._origins or self._unapplied.may_matter)

    def entries(self) -> list[ChangedFile]:
        return [self._entry(name) for name in sorted(self._changed)]

    def why_not_compared(self, case_id: str, base: Observations, head: Observations) -> str | None:
        """Describe a change that bears on the case, but reached both sides or neither."""
        for origin in self._origins:
            is_unused = not (self._users[origin.changed] or origin.changed in self._factories)
            if is_unused and case_id in self._users[origin.data]:
                return origin.problem(self._sides[-1])
        return self._unapplied.problem(base, head)

    def close(self) -> None:
        if watch := self._watch:
            self._watch = None
            watch.close()

    def _entry(self, name: str) -> ChangedFile:
        if cases := list(self._users[name]):
            return ChangedFile(path=name, account="used", cases=cases)
        if name in self._applied:
            return ChangedFile(path=name, account="applied", to=self._applied[name])
        return ChangedFile(path=name, account="unreached")

    def _opened(self) -> set[str]:
        """Return the newly opened files. Without a watch, assume that all the data was read."""
        if self._watch is None:
            return {origin.data for origin in self._origins}
        return {self._watched[path] for path in self._watch.opened()}

    @cached_property
    def _origins(self) -> list[Origin]:
        suspects = [name for name in self._changed if self._applied.get(name) != "matrix"]
        return list(origins_of_data(suspects, self._sides))

    @cached_property
    def _watched(self) -> dict[Path, str]:
        names = {*self._changed, *(origin.data for origin in self._origins)}
        paths = {(s.checkout or s.root) / name: name for s in self._sides for name in names}
        return {path: name for path, name in paths.items() if path.is_file()}
