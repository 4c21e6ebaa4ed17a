"""A workload names components, and says how one call drives them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, TypedDict, TypeVar

from perfsuite.base.following import Followed
from perfsuite.base.tensors import Leaves, portable_leaves
from perfsuite.errors import CaseError, suggest
from perfsuite.sdk.components import Call, Component, Tensors
from perfsuite.sdk.context import Context, Prepared
from perfsuite.sdk.engine import LoadedComponent
from perfsuite.sdk.metric import Figures, Metric, check_declarations
from perfsuite.sdk.options import WorkloadOptions, check_options_type
from perfsuite.sdk.profiler import Profiler

MODEL_SIZE = Metric("model_size", "B", better="lower", gate="request")

WorkloadOptionsT = TypeVar("WorkloadOptionsT", bound=WorkloadOptions)


class Member(TypedDict):
    """One of the cases that a workload stands for, such as one test of a suite."""

    value: str  # of the workload's `member_key`
    name: str  # for the end of the case's id
    job_files: list[str]  # Both sides get HEAD's copy of these. The first is the one that has it.


class Workload(ABC, Generic[WorkloadOptionsT]):
    """The defaults serve a workload with one component."""

    options_type: ClassVar[type[WorkloadOptions]] = WorkloadOptions
    metrics: ClassVar[tuple[Metric, ...]] = ()  # that `figures` gives
    provides: ClassVar[tuple[str, ...]]  # the forms that its components can take, best first
    streams: ClassVar[bool] = False  # its calls tell `tokens_arrived`
    is_concurrent: ClassVar[bool] = False  # several of its calls may run at once
    # Where this option is not set, the workload stands for a case of each of its `members`.
    member_key: ClassVar[str | None] = None
    # Each call is a new process, so what the worker holds and how it starts say nothing of it.
    is_a_process: ClassVar[bool] = False
    # Its outputs may hold ids or times. Those that the base does not repeat are not compared.
    has_varying_outputs: ClassVar[bool] = False
    varies = False  # `nth_call` gives each call other inputs
    # A self-timed workload sets this. It finds, in a call's result, the seconds that the call took.
    seconds_of: Callable[[Any], float] | None = None

    form: str  # the one that the engine accepts
    # Set once the components are loaded.
    loaded: Mapping[str, LoadedComponent]
    synchronize: Callable[[], None]
    call: Call

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        check_options_type(cls, cls.options_type, WorkloadOptions)
        check_declarations(cls, cls.metrics)
        if isinstance(getattr(cls, "provides", None), str):
            raise TypeError(f"{cls.__name__}.provides must be a tuple of forms, not one string")

    def __init__(self, options: WorkloadOptionsT, context: Context) -> None:
        self.options = options
        self.context = context

    def probe(self) -> None:
        """Raise CaseError if something is missing, without loading or downloading anything."""

    def prepare(self) -> Prepared:
        """Download. A worker that did so is discarded, not measured."""
        return {}

    def members(self) -> list[Member]:
        """List the values of `member_key`. A worker that did so is discarded."""
        raise NotImplementedError

    def surround(self, launch: Callable[[], None]) -> None:
        """Call `launch`, within which the components are loaded and all calls are made.

        This is for code that has the call to time in its midst, as a test does. An error that
        is raised after `launch` has returned still fails the case.
        """
        launch()

    @abstractmethod
    def components(self, prepared: Prepared) -> Mapping[str, Component]: ...

    def drive(self) -> Call:
        """Give the call to time."""
        return self._only.bind(self._only.inputs)

    def nth_call(self, number: int) -> Call:
        """Give the call to time next, counting from 1. Preparing it is not timed."""
        return self.call

    def inputs(self) -> Tensors:
        return self._only.inputs

    def outputs(self, inputs: Tensors) -> Any:
        """Make one call with `inputs` in place of the seeded ones, and name its result."""
        seeded = self.inputs()
        for name in inputs:
            if name not in seeded:
                raise CaseError(f"there is no input {name!r}. {suggest(name, seeded)}")
        try:
            result = (self._only.bind({**seeded, **inputs}) if inputs else self.call)()
            self.synchronize()
            return self.named(result)
        finally:
            if inputs:  # an engine may have one buffer for each input, which `call` reads too
                self._only.bind(seeded)

    def named(self, result: Any) -> Any:
        """Name the outputs in what the timed call returned."""
        return self._only.named(result)

    def leaves(self, inputs: Tensors) -> Leaves:
        """Give the outputs in the form in which they leave the worker."""
        return portable_leaves(self.outputs(inputs))

    def checked_call(self, index: int) -> Call:
        """Give a call for one of the inputs, whose result goes to `leaves_of`. Several may run."""
        return self.nth_call(index + 1)

    def leaves_of(self, result: Any) -> Leaves:
        return portable_leaves(self.named(result))

    def trace(self) -> Leaves:
        """Give what a check compares across engines, in the order in which it is computed."""
        return self.leaves({})

    def distinct_inputs(self) -> int:
        """Count the samples or sizes that `leaves_at` takes. One fixed set of inputs gives 0."""
        return 0

    def latest_input(self) -> str:
        """Name the sample or size that was bound last."""
        return ""

    def leaves_at(self, index: int) -> Leaves:
        raise NotImplementedError

    def samples(self) -> Iterator[Any]:
        raise NotImplementedError

    def text_to_follow(self, number: int) -> Mapping[str, Any]:
        """Generate for one of as many prompts as are wanted, with each step's likeliest tokens."""
        raise NotImplementedError

    def follow(self, text: Mapping[str, Any], number: int, *, as_control: bool) -> list[Followed]:
        """Go through another engine's `text_to_follow`. A control does so after another prompt."""
        raise NotImplementedError

    def oracle(self) -> Leaves:
        """Give the exact `output`, and the `magnitude` of its terms, if they can be computed."""
        return {}

    def figures(self) -> Figures:
        """Give a launch's metrics, after its timing."""
        return {}

    def profiler(self) -> Profiler | None:
        """Give a profiler in place of the engine's, if the calls' work is not the engine's."""
        return None

    def stages(self, folder: Path) -> dict[str, float]:
        """Time each stage of one more call, which may leave files for the user in `folder`."""
        return {}

    def advice(self) -> str | None:
        """Say what to try when a call on the workload's own inputs has raised."""
        return None

    def items_per_call(self) -> float:
        """Count the items in one call, which is what throughput counts."""
        return 1

    def flops_per_call(self) -> int | None:
        return None

    def calls_per_cycle(self) -> int:
        """Count the calls that it takes to go through all the workload's inputs."""
        return 1

    def model_files(self) -> list[Path]:
        """List the model's files. Their digest is recorded, and their size is `model_size`."""
        return []

    def details(self) -> dict[str, Any]:
        return {}

    @property
    def _only(self) -> LoadedComponent:
        (part,) = self.loaded.values()
        return part
