"""An engine makes a workload's components callable. docs/plugins.md has the life cycle."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from perfsuite.base.units import SECONDS
from perfsuite.sdk.components import Call, Component, Tensors
from perfsuite.sdk.context import Context, Prepared
from perfsuite.sdk.metric import Figures, Metric, check_declarations
from perfsuite.sdk.options import EngineOptions, check_options_type
from perfsuite.sdk.profiler import Profiler

if TYPE_CHECKING:
    from perfsuite.tracing.steps import Steps

EngineOptionsT = TypeVar("EngineOptionsT", bound=EngineOptions)

DEVICE_TIME = Metric("device_time", SECONDS, better="lower", gate="request")


class LoadedComponent(ABC):
    inputs: Tensors = MappingProxyType({})  # the seeded inputs, as the engine's own tensors
    device = "cpu"  # in torch's spelling: where `invoke` takes and leaves tensors
    precision = "float32"  # the coarsest type to which it rounds
    # The rest is for generation.
    rounding = ""  # Equal words, at one precision, say that the weights were rounded alike.

    @property
    def can_be_fed(self) -> bool:
        """Say whether it can go on from the `begun` tokens of an answer."""
        return True

    @property
    def answer_share(self) -> float:
        """Give the share of the tokens that its timed calls were to generate, and did."""
        return 1

    @abstractmethod
    def bind(self, inputs: Tensors) -> Call:
        """Put the inputs on the device now, and return the bare call."""

    def named(self, result: Any) -> Any:
        """Give the bare call's result the names that other engines give it."""
        return result

    def enter_thread(self) -> None:  # noqa: B027
        """Set up a thread. Under load, this runs once in each thread that makes calls."""

    def event_loop(self) -> Any:
        """Give the loop, if its calls are coroutines. Each bound call then has an `as_task`."""
        return None

    def invoke(self, inputs: Tensors) -> Any:
        """Make one call within a pipeline, from torch tensors to named tensors or arrays."""
        return self.named(self.bind(inputs)())


class Watcher:
    """Sees each sample once the clock has stopped, and says what makes the times mislead."""

    def observe(self, seconds: float, *, result_is_kept: bool) -> None:
        """See one sample. `result_is_kept` says that more than the caller holds the result."""

    def notes(self) -> Iterable[str]:
        return ()

    def looks_cached(self) -> bool:
        """Say whether calls that repeat an input take too little time to be doing its work."""
        return False


class Engine(ABC, Generic[EngineOptionsT]):
    options_type: ClassVar[type[EngineOptions]] = EngineOptions
    accepts: ClassVar[Collection[str]]  # of the forms that workloads provide
    metrics: ClassVar[tuple[Metric, ...]] = ()  # that `figures` gives

    # Waits for the device. None where calls return only when they are done.
    synchronize: Callable[[], None] | None = None
    # Gives DEVICE_TIME: the seconds that a call takes by the device's own clock.
    time_on_device: Callable[[Call], float] | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        check_options_type(cls, cls.options_type, EngineOptions)
        check_declarations(cls, cls.metrics)
        if isinstance(getattr(cls, "accepts", None), str):
            raise TypeError(f"{cls.__name__}.accepts must be a set of forms, not one string")

    def __init__(self, options: EngineOptionsT, context: Context) -> None:
        self.options = options
        self.context = context
        self.versions: dict[str, str] = {}  # of libraries that are not Python modules
        self.details: dict[str, Any] = {}  # recorded beside the results
        # Where wrong outputs are explained, this is set before the load, to take its nodes.
        self.steps: Steps | None = None

    def start(self) -> None:
        """Import the library, or raise EngineUnavailableError. This is no part of the load time."""

    def probe(self) -> None:
        """Check more deeply than `start` does, for `perfsuite doctor`."""

    def review(self, components: Mapping[str, Component]) -> None:
        """Raise CaseError for what cannot work, before the first of them is exported or built."""

    def prepare(self, component: Component) -> Prepared:
        """Export or compile. A worker that did so is discarded, not measured."""
        return {}

    @abstractmethod
    def load(self, component: Component, prepared: Prepared) -> LoadedComponent: ...

    def figures(self, loaded: Mapping[str, Any]) -> Figures:
        """Give a launch's metrics, after its timing. `loaded` has what `load` gave, by name."""
        return {}

    def words_for(self, error: BaseException) -> str | None:
        """Put an error from its library into words, if a traceback would add nothing."""
        return None

    def watcher(self, loaded: Mapping[str, Any]) -> Watcher:
        return Watcher()

    def profiler(self, loaded: Mapping[str, Any]) -> Profiler:
        return Profiler()

    def close(self) -> None:
        """Release what the end of the process would not."""
