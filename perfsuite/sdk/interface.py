"""Where workloads and engines meet. Private: it may change between releases.

A workload names components and says how one call drives them. An engine turns a component into a
part. The parent imports their modules to read the options, so they import heavy libraries only
inside functions.
"""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from perfsuite.base.cache import Cache, Emit
from perfsuite.base.tensors import Leaves, portable_leaves
from perfsuite.errors import CaseError, EngineUnavailableError, suggest
from perfsuite.sdk.components import Call, Component, Tensors
from perfsuite.sdk.options import EngineOptions, WorkloadOptions
from perfsuite.sdk.profiler import Profiler

# JSON that a preparing worker hands to the measuring ones. Empty when nothing had to be done.
Prepared = dict[str, Any]

EngineOptionsT = TypeVar("EngineOptionsT", bound=EngineOptions)
WorkloadOptionsT = TypeVar("WorkloadOptionsT", bound=WorkloadOptions)


@dataclass(frozen=True)
class Context:
    root: Path  # the matrix file's folder in this side's checkout
    cache: Cache
    emit: Emit
    profiling: bool = False  # for libraries that must be told before the load


class LoadedComponent(ABC):
    """A loaded component."""

    inputs: Tensors  # the seeded inputs, as the engine's own tensors
    device = "cpu"  # in torch's spelling: where `invoke` takes and leaves tensors
    precision = "float32"  # the coarsest type to which it rounds

    @abstractmethod
    def bind(self, inputs: Tensors) -> Call:
        """Put the inputs on the device now, and return the bare call."""

    def named(self, result: Any) -> Any:
        """Give the bare call's result the names that other engines give it."""
        return result

    def invoke(self, inputs: Tensors) -> Any:
        """One call within a pipeline, from torch tensors to named tensors or arrays."""
        return self.named(self.bind(inputs)())

    def figures(self) -> dict[str, list[float]]:
        """One launch's samples of the metrics that only this engine can measure."""
        return {}


class Watcher:
    """Sees each sample once the clock has stopped, and says what makes the times mislead."""

    def observe(self, seconds: float, *, result_is_kept: bool) -> None:
        """`result_is_kept` if something besides the caller still holds the call's result."""

    def notes(self) -> Iterable[str]:
        return ()


class Engine(ABC, Generic[EngineOptionsT]):
    options_type: ClassVar[type[EngineOptions]]
    accepts: ClassVar[frozenset[str]]  # of the forms that workloads provide

    # Waits for the device. None where calls return only when they are done.
    synchronize: Callable[[], None] | None = None
    # Seconds that a call takes by the device's own clock.
    time_on_device: Callable[[Call], float] | None = None

    def __init__(self, options: EngineOptionsT, context: Context) -> None:
        self.options = options
        self.context = context
        self.versions: dict[str, str] = {}  # of libraries that are not Python modules
        self.details: dict[str, Any] = {}  # recorded beside the results

    def start(self) -> None:
        """Import the library, or raise EngineUnavailableError. Not part of the load time."""

    def probe(self) -> None:
        """A deeper check than `start`, for `perfsuite doctor`."""

    def prepare(self, component: Component) -> Prepared:
        """Export or compile. A worker that did so is discarded, not measured."""
        return {}

    @abstractmethod
    def load(self, component: Component, prepared: Prepared) -> LoadedComponent: ...

    def watcher(self, loaded: Mapping[str, Any]) -> Watcher:
        return Watcher()

    def profiler(self, loaded: Mapping[str, Any]) -> Profiler:
        return Profiler()

    def close(self) -> None:
        """Release what the end of the process would not."""


class Workload(ABC, Generic[WorkloadOptionsT]):
    """The defaults serve a workload with one component."""

    options_type: ClassVar[type[WorkloadOptions]]
    provides: ClassVar[tuple[str, ...]]  # the forms that its components can take, best first

    form: str  # the one that the engine accepts
    # Set once the components are loaded.
    loaded: Mapping[str, LoadedComponent]
    synchronize: Callable[[], None]
    call: Call

    def __init__(self, options: WorkloadOptionsT, context: Context) -> None:
        self.options = options
        self.context = context

    def probe(self) -> None:
        """Raise CaseError if something is missing, without loading or downloading anything."""

    def prepare(self) -> Prepared:
        """Download. A worker that did so is discarded, not measured."""
        return {}

    @abstractmethod
    def components(self, prepared: Prepared) -> Mapping[str, Component]: ...

    def drive(self) -> Call:
        """The call to time."""
        return self._only.bind(self._only.inputs)

    def inputs(self) -> Tensors:
        return self._only.inputs

    def outputs(self, inputs: Tensors) -> Any:
        """One call's named result, with `inputs` in place of the seeded ones."""
        seeded = self.inputs()
        for name in inputs:
            if name not in seeded:
                raise CaseError(f"there is no input {name!r}. {suggest(name, seeded)}")
        result = (self._only.bind({**seeded, **inputs}) if inputs else self.call)()
        self.synchronize()
        return self.named(result)

    def named(self, result: Any) -> Any:
        """The outputs in what the timed call returned."""
        return self._only.named(result)

    def trace(self) -> Leaves:
        """What a check compares across engines, in the order in which it is computed."""
        return portable_leaves(self.outputs({}))

    def oracle(self) -> Leaves:
        """The exact `output`, and the `magnitude` of its terms, where they can be computed."""
        return {}

    def stages(self, folder: Path) -> dict[str, float]:
        """Seconds in each stage of one more call, which may leave files for the user."""
        return {}

    def items_per_call(self) -> int:
        """What throughput counts."""
        return 1

    def flops_per_call(self) -> int | None:
        return None

    def calls_per_cycle(self) -> int:
        """How many calls it takes to go through all the workload's inputs."""
        return 1

    def model_files(self) -> list[Path]:
        """The files whose digest is recorded beside the results."""
        return []

    def details(self) -> dict[str, Any]:
        return {}

    @property
    def _only(self) -> LoadedComponent:
        (part,) = self.loaded.values()
        return part


def import_library(
    name: str, *, extra: str, error: type[CaseError] = EngineUnavailableError
) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as cause:
        raise error(
            f"{name} cannot be imported ({cause}). Install perfsuite's {extra!r} extra, "
            f'or give the engine requires = ["{name}"].'
        ) from cause
