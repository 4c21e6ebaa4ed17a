"""Handles through which a test runs a workload in a worker."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from perfsuite.environments.side import SideSetup
from perfsuite.errors import CaseError
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case, Part
from perfsuite.measuring.case_on_side import CaseOnSide
from perfsuite.measuring.launching.launch import Launch, load_together
from perfsuite.measuring.launching.loader import Loader
from perfsuite.measuring.observations import Observations
from perfsuite.worker.outputs import Outputs, plain

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@dataclasses.dataclass(frozen=True)
class WorkloadHandle:
    name: str
    kind: str
    params: Mapping[str, Any]
    repeatable: bool
    _part: Part = dataclasses.field(repr=False)

    @classmethod
    def of(cls, case: Case) -> "WorkloadHandle":
        return cls(
            case.workload.name, case.workload.kind, case.params, case.repeatable, case.workload
        )


class LoadedModel:
    """A workload loaded in a worker, which is suspended between calls."""

    def __init__(self, subject: CaseOnSide) -> None:
        self._subject = subject
        self._loader = Loader(Observations(subject))
        self._launch = self._start()

    @property
    def inputs(self) -> dict[str, Any]:
        """Return the seeded inputs, by name."""
        with self._awake() as launch:
            return plain(launch.leaves(Outputs.inputs))

    def run(self, inputs: "Mapping[str, ArrayLike] | None" = None) -> dict[str, Any]:
        """Make one call, and return its outputs by name. Omitted inputs keep seeded values."""
        with self._awake() as launch:
            return plain(launch.outputs(inputs or {}))

    def close(self) -> None:
        with self._subject.lock.shared():
            self._launch.close()

    @contextmanager
    def _awake(self) -> Iterator[Launch]:
        if not self._launch.worker.alive:
            self._launch = self._start()  # a crash costs one call, so Hypothesis can shrink it
        with self._subject.lock.shared():
            try:
                with self._launch.awake():
                    yield self._launch
            except CaseError:
                raise
            except BaseException:
                self._launch.worker.close()  # or the next call would get this one's reply
                raise
            finally:
                self._launch.worker.process.await_stop()  # before the lock goes to another process

    def _start(self) -> Launch:
        with self._subject.lock.shared(), ExitStack() as stack:
            launch = stack.enter_context(Launch(self._loader))
            load_together([launch])
            stack.pop_all()
        return launch


class EngineProxy:
    """A test's handle on an engine. It keeps one model for each workload until it is closed."""

    def __init__(self, case: Case, side: SideSetup, host: Host) -> None:
        self.name = case.engine.name
        self.kind = case.engine.kind
        self.gives_outputs = case.engine.traits.gives_outputs
        self._case = case
        self._side = side
        self._host = host
        self._models: dict[str, LoadedModel] = {}

    def load(self, workload: WorkloadHandle) -> LoadedModel:
        """Load the workload in a worker, or return its model if it is loaded already."""
        key = repr(workload._part)
        if key not in self._models:
            case = dataclasses.replace(self._case, workload=workload._part)
            self._models[key] = LoadedModel(CaseOnSide(case, self._side, self._host))
        return self._models[key]

    def close(self) -> None:
        while self._models:
            self._models.popitem()[1].close()

    def __repr__(self) -> str:
        return f"<engine {self.name}>"
