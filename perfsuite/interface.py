"""Where workloads and engines meet. Private: it may change between releases.

A workload names components and says how one call drives them. An engine turns a component into a
runner. The parent imports their modules to read the options, so they import heavy libraries only
inside functions.
"""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from perfsuite.cache import Cache, Emit
from perfsuite.errors import CaseError, EngineUnavailableError
from perfsuite.options import EngineOptions, WorkloadOptions

Call = Callable[[], Any]
Tensors = Mapping[str, Any]
# JSON that a preparing worker hands to the measuring ones. Empty when nothing had to be done.
Prepared = dict[str, Any]

EngineOptionsT = TypeVar("EngineOptionsT", bound=EngineOptions)
WorkloadOptionsT = TypeVar("WorkloadOptionsT", bound=WorkloadOptions)


@dataclass(frozen=True)
class Context:
    root: Path  # the matrix file's folder in this side's checkout
    cache: Cache
    emit: Emit


@dataclass(frozen=True)
class TensorType:
    dtype: str
    shape: tuple[int | str | None, ...]  # a dynamic axis is its name, or None


@dataclass(frozen=True)
class TorchModel:
    module: Any
    inputs: Tensors
    # Arranges named inputs as the module's positional and keyword arguments.
    arguments: Callable[[Tensors], tuple[tuple[Any, ...], dict[str, Any]]] = lambda inputs: (
        (),
        dict(inputs),
    )


@dataclass(frozen=True)
class PythonComponent:
    """Built by running code: a torch module with its inputs, or a plain callable."""

    build: Callable[[], TorchModel | Call]
    # JSON that changes whenever the model does. Without it, an export is keyed by tracing.
    identity: Callable[[], object] | None = None

    def build_model(self, engine: str) -> TorchModel:
        built = self.build()
        if not isinstance(built, TorchModel):
            raise CaseError(
                f"the factory returned a plain callable, which the {engine} engine cannot run. "
                'Return (module, inputs), or use an engine with kind = "python".'
            )
        return built


@dataclass(frozen=True)
class OnnxComponent:
    path: Path
    draw_inputs: Callable[[Mapping[str, TensorType]], Tensors]


Component = PythonComponent | OnnxComponent


class Runner(ABC):
    """A loaded component."""

    inputs: Tensors  # the seeded inputs, as the engine's own tensors

    @abstractmethod
    def bind(self, inputs: Tensors) -> Call:
        """Put the inputs on the device now, and return the bare call."""

    def named(self, result: Any) -> Any:
        """Give the bare call's result the names that other engines give it."""
        return result


class Engine(ABC, Generic[EngineOptionsT]):
    options_type: ClassVar[type[EngineOptions]]
    accepts: ClassVar[frozenset[str]]  # of the forms that workloads provide

    # Waits for the device. None where calls return only when they are done.
    synchronize: Callable[[], None] | None = None

    def __init__(self, options: EngineOptionsT, context: Context) -> None:
        self.options = options
        self.context = context

    def start(self) -> None:
        """Import the library, or raise EngineUnavailableError. Not part of the load time."""

    def probe(self) -> None:
        """A deeper check than `start`, for `perfsuite doctor`."""

    def prepare(self, component: Component) -> Prepared:
        """Export or compile. A worker that did so is discarded, not measured."""
        return {}

    @abstractmethod
    def load(self, component: Component, prepared: Prepared) -> Runner: ...

    def close(self) -> None:
        """Release what the end of the process would not."""


class Workload(ABC, Generic[WorkloadOptionsT]):
    options_type: ClassVar[type[WorkloadOptions]]
    provides: ClassVar[str]  # "python" or "onnx": the form of its components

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

    def drive(self, runners: Mapping[str, Runner]) -> Call:
        """The call to time."""
        (runner,) = runners.values()
        return runner.bind(runner.inputs)

    def items_per_call(self, runners: Mapping[str, Runner]) -> int:
        """What throughput counts."""
        return 1

    def model_files(self) -> list[Path]:
        """The files whose digest is recorded beside the results."""
        return []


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
