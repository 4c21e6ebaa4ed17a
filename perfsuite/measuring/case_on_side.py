"""What a worker is started for."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from perfsuite.base.cache import Emit
from perfsuite.environments.environment import Environment, environment_for, log_event
from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError
from perfsuite.host.gpu.placement import Placement, place, variables_for
from perfsuite.host.host import Host
from perfsuite.host.locks import Locks
from perfsuite.matrix.case import Case
from perfsuite.matrix.metrics import probe_targets
from perfsuite.measuring.connection import Worker, spawn

if TYPE_CHECKING:
    from perfsuite.job import Spec


@dataclass(frozen=True, eq=False)
class CaseOnSide:
    """A case as one side runs it, with all that it takes to start a worker for it."""

    case: Case
    setup: SideSetup
    host: Host
    profiling: bool = False
    leaves_footprint: bool = False
    followed_files: Sequence[str] = ()  # It notes which of their lines run.

    @cached_property
    def placement(self) -> Placement | None:
        """Return the GPUs that the case uses or may use, if any can be seen."""
        engine = self.case.engine
        return place(engine.traits, {**engine.options.get("env", {}), **self.setup.overrides.env})

    @property
    def lock(self) -> Locks:
        return locks_of([self])

    @property
    def spec(self) -> "Spec":
        engine, workload = self.case.engine, self.case.workload
        return {
            "root": str(self.setup.root),
            "cache_dir": str(self.host.cache_dir),
            "engine": {"target": engine.target, "options": engine.options},
            "workload": {"target": workload.target, "options": workload.options},
            "probes": probe_targets() if engine.traits.is_called else [],
            "profiling": self.profiling,
            "trees": [str(each) for each in (self.setup.checkout, self.setup.working_tree) if each],
            "refused": [],
        }

    def environment(self, emit: Emit = log_event) -> Environment:
        if refusal := self.case.workload.refusal or self.case.engine.refusal:
            raise CaseError(refusal)
        environment = environment_for(self.setup, self.case, self.host, emit)
        if placed := variables_for(self.case.engine.traits, self.placement):
            return dataclasses.replace(environment, variables={**environment.variables, **placed})
        return environment

    def start_worker(self, emit: Emit = log_event) -> Worker:
        start = partial(spawn, self.environment(emit))
        return Worker(start, timeout=self.case.settings.timeout, emit=emit)


def locks_of(subjects: Sequence[CaseOnSide]) -> Locks:
    tunes = any(each.case.engine.traits.tunes for each in subjects)
    return subjects[-1].host.locks(*(each.placement for each in subjects), tunes=tunes)
