"""The trails that earlier runs have left in the cache."""

import contextlib
import os
import re
from collections.abc import Sequence

from pydantic import TypeAdapter

from perfsuite import __version__
from perfsuite.base.cache import Cache
from perfsuite.base.files import digest_value, write_atomically
from perfsuite.comparing.untouched.trail import Trail
from perfsuite.environments.environment import interpreter_of, log_event
from perfsuite.measuring.case_on_side import CaseOnSide

_KEPT = 4  # for one case, as pull requests start from different commits
_TRAILS = TypeAdapter(list[Trail])
# These differ in every job or shell. Any other variable that differs costs a new trail.
_OF_ONE_JOB = re.compile(
    r"(GITHUB|RUNNER|ACTIONS|CI|SSH|XDG_SESSION|PYTEST)_\w+"
    r"|_|OLDPWD|SHLVL|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID"
)


class Remembered:
    """The latest trails of one case, under all that could steer it and that a trail cannot show."""

    def __init__(self, subject: CaseOnSide, unseen: Sequence[str]) -> None:
        """`unseen` names the checkout's files for which native code could have looked."""
        environment, self._top = subject.environment(), subject.setup.top
        interpreter = interpreter_of(environment, subject.host)
        packages = sorted((name, each.version) for name, each in interpreter.packages.items())
        variables = sorted(
            e for e in environment.variables.items() if not _OF_ONE_JOB.fullmatch(e[0])
        )
        folders = list(map(str, subject.setup.import_folders))
        surroundings = [subject.spec, folders, interpreter.build, packages, variables, unseen]
        # Each run has its checkouts in new folders.
        text = repr([__version__, os.uname().machine, surroundings]).replace(str(self._top), "")
        folder = Cache(subject.host.cache_dir, log_event).workspace("trails")
        self._file = folder / f"{digest_value(text)[:24]}.json"

    def find(self) -> Trail | None:
        """Give a trail that the case would leave again in this checkout."""
        return next((each for each in self._read() if each.in_tree(self._top) == each), None)

    def keep(self, trail: Trail) -> None:
        with contextlib.suppress(OSError, ValueError):  # The case is then followed again.
            write_atomically(self._file, _TRAILS.dump_json([trail, *self._read()][:_KEPT]).decode())

    def _read(self) -> list[Trail]:
        try:
            return _TRAILS.validate_json(self._file.read_bytes())
        except (OSError, ValueError):
            return []
