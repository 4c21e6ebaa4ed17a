"""Finds which of the changed lines of Python the cases run. It changes no verdict."""

from collections.abc import Sequence
from functools import cached_property

from perfsuite.comparing.changed_lines import changed_statements
from perfsuite.environments.file_kinds import is_bystander
from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError
from perfsuite.measuring.launcher import WorkerLauncher
from perfsuite.measuring.observations import Observations
from perfsuite.results.comparison import Reach, merged_reach


class ChangedLines:
    """Keeps the changed lines that have run so far.

    A case costs one untimed launch of HEAD, and only if it has loaded a file with lines that no
    earlier case has run.
    """

    def __init__(self, changed: Sequence[str], base: SideSetup, head: SideSetup) -> None:
        self._names = [name for name in changed if name.endswith(".py")]
        self._old, self._new = (side.checkout or side.root for side in (base, head))
        self._ran = Reach()

    @property
    def reach(self) -> Reach:
        """Tests and docs ship to nobody, so their lines are not missed."""
        lines = {k: sorted(v) for k, v in self._statements.items() if not is_bystander(k)}
        return merged_reach([self._ran, Reach(missed=lines)])

    def add(self, earlier: Reach) -> None:
        self._ran = merged_reach([self._ran, Reach(ran=earlier.ran)])

    def follow(self, head: Observations, launcher: WorkerLauncher) -> str | None:
        """Add the lines that one case runs. Give a warning if they could not be followed."""
        names = [
            name
            for name in self._statements.keys() & head.own_files
            if self._statements[name].keys() - self._ran.ran.get(name, ())
        ]
        if head.error or not names:
            return None
        files = {str(self._new / name): name for name in names}
        try:
            seen = launcher.lines_run(head, list(files))
        except CaseError as error:
            why = str(error).partition("\n")[0]
            return f"the lines that {head.case.id} runs are not known, and count as missed: {why}"
        self.add(Reach(ran={name: self._among(name, seen[file]) for file, name in files.items()}))
        return None

    def _among(self, name: str, seen: Sequence[int]) -> list[int]:
        ran = set(seen)
        return [line for line, own in self._statements[name].items() if not own.isdisjoint(ran)]

    @cached_property
    def _statements(self) -> dict[str, dict[int, frozenset[int]]]:
        return {n: changed_statements(self._old / n, self._new / n) for n in self._names}
