"""Runs the user's `build` command in a side's checkout."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from perfsuite.base.log import log
from perfsuite.environments.environment import Environment, default_interpreter, inherited_variables
from perfsuite.environments.side import SideSetup
from perfsuite.host.programs import run_build
from perfsuite.worker.open_watch import OpenWatch


@dataclass(frozen=True)
class Build:
    command: str
    timeout: float
    changed: Sequence[str] = ()  # the files that differ from the other side's
    environment: Environment | None = None  # where the side's packages are not the user's

    def run(self, side: SideSetup, ref: str) -> frozenset[str]:
        """Returns the changed files that it has opened. Raises CaseError."""
        log.info("building %s", ref)
        top = side.checkout or side.root
        files = {path: name for name in self.changed if (path := top / name).is_file()}
        with ExitStack() as stack:
            try:
                opened = stack.enter_context(closing(OpenWatch(files))).opened
            except OSError:  # then any of them may have been read
                opened = partial(set, files)
            env, doing = self._variables(side), f"the build of {ref}"
            run_build(self.command, cwd=side.root, env=env, doing=doing, timeout=self.timeout)
            return frozenset(files[path] for path in opened())

    def _variables(self, side: SideSetup) -> dict[str, str]:
        if self.environment:
            return dict(self.environment.variables)
        programs = str(Path(side.overrides.python or default_interpreter()).parent)
        variables = {**inherited_variables(), **side.overrides.env}
        return variables | {"PATH": os.pathsep.join([programs, variables.get("PATH", os.defpath)])}
