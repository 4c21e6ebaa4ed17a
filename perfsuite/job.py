"""One workload on one engine, inside a worker.

When perfsuite compares its own commits, the worker comes from one commit and this module from
another. `Job.PROTOCOL` tells whether the two fit together.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

from perfsuite.base import pools
from perfsuite.base.cache import Cache, Emit
from perfsuite.base.files import digest_files
from perfsuite.base.following import Followed as Followed
from perfsuite.base.streaming import LISTENER
from perfsuite.base.tensors import Leaves, coarsest, portable
from perfsuite.errors import CaseError
from perfsuite.sdk import Call, Context, Engine, LoadedComponent, Prepared, Probe, Tensors, Workload
from perfsuite.sdk.call_watch import CallWatch
from perfsuite.sdk.engine import DEVICE_TIME
from perfsuite.sdk.metric import checked_figures
from perfsuite.sdk.options import revive
from perfsuite.sdk.profiler import Profiler
from perfsuite.sdk.workload import MODEL_SIZE
from perfsuite.sdk.workload import Member as Member

_DEVICE_SAMPLES = 20
_DEVICE_SECONDS = 0.5


class PartSpec(TypedDict):
    target: str  # "module:Class"
    options: Mapping[str, Any]


class Spec(TypedDict):
    """What the parent tells a worker of its case."""

    root: str
    cache_dir: str
    engine: PartSpec
    workload: PartSpec
    probes: list[str]  # their targets; the last is the innermost around the load and the calls
    profiling: bool
    trees: list[str]  # in a comparison, the top of the side's checkout and of the working tree
    refused: list[str]  # See `Context.refused`.


class Facts(TypedDict):
    """What the parent learns of a case's calls once it is loaded."""

    items: float  # in each call
    flops: int | None
    cycle: int  # the calls that it takes to go through all the inputs
    inputs: int  # how many samples or sizes there are; 0 for one set of inputs
    varies: bool
    is_self_timed: bool
    refused: list[str]


class Job:
    """The worker's only way to an engine, a workload and the probes.

    `prepare` comes first, then `load`, and only within its `then` the methods that make calls.
    """

    # Raise this, and the worker's number with it, when a change here or in sdk.Metric or sdk.Probe
    # would break an earlier commit's worker or job.
    PROTOCOL = 5
    listener = LISTENER
    hold_threads = staticmethod(pools.hold_threads)  # before any library is imported

    def __init__(self, spec: Spec, emit: Emit, scratch: Path = Path()) -> None:
        cache = Cache(Path(spec["cache_dir"]), emit)
        checkout, working_tree = [*map(Path, spec["trees"]), None, None][:2]
        root, refused = Path(spec["root"]), set(spec["refused"])
        context = Context(
            root, cache, emit, spec["profiling"], scratch, checkout, working_tree, refused
        )
        self._engine: Engine[Any] = _create(spec["engine"], context)
        self._workload: Workload[Any] = _create(spec["workload"], context)
        self._workload.form = next(f for f in self._workload.provides if f in self._engine.accepts)
        self._loaded: dict[str, LoadedComponent] = {}
        self._calls_made = 0
        self._engine.start()
        self._probes = list(_create_probes(spec["probes"], context))

    @property
    def synchronize(self) -> Callable[[], None] | None:
        return self._engine.synchronize

    @property
    def call(self) -> Call:
        return self._workload.call

    def next_call(self) -> Call:
        """Return the next call. Both sides make as many, so paired calls have equal inputs."""
        self._calls_made += 1
        return self._workload.nth_call(self._calls_made)

    def latest_input(self) -> str:
        return self._workload.latest_input()

    def enter_thread(self) -> None:
        for part in self._loaded.values():
            part.enter_thread()

    def event_loop(self) -> Any:
        return next(filter(None, (part.event_loop() for part in self._loaded.values())), None)

    def try_out(self) -> None:
        self._engine.probe()
        self._workload.probe()

    def prepare(self) -> Prepared:
        fetched = self._workload.prepare()
        components = self._workload.components(fetched)
        if len(components) > 1 and not self._engine.options.traits().is_called:
            raise CaseError("this engine times one model, not a pipeline. Set `component`.")
        self._engine.review(components)
        built = {name: self._engine.prepare(component) for name, component in components.items()}
        _require_json(fetched, self._workload)
        _require_json(built, self._engine)
        return {"workload": fetched, "engine": built} if fetched or any(built.values()) else {}

    def members(self) -> list[Member]:
        return self._workload.members()

    def load(self, prepared: Mapping[str, Any], then: Callable[[], None] = lambda: None) -> None:
        """Load, and call `then`, within which the calls are made. See `Workload.surround`."""

        def launch() -> None:
            self._load(prepared)
            self._wait()
            loading.close()
            then()

        with contextlib.ExitStack() as loading:
            for probe in self._probes:
                loading.enter_context(probe.around_load())
            self._workload.surround(launch)

    @contextlib.contextmanager
    def around_calls(self, count: int) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for probe in self._probes:
                stack.enter_context(probe.around_calls(count))
            yield

    def wants_more_calls(self, floors: Mapping[str, float]) -> bool:
        """Ask every probe that gives one of the judged metrics, whose `floors` these are."""
        asked = (p for p in self._probes if any(metric.name in floors for metric in p.metrics))
        return True in [bool(probe.wants_more_calls(floors)) for probe in asked]

    def seconds_of(self, result: object) -> float:
        """Ask a self-timed workload how long the call took that gave this result."""
        assert self._workload.seconds_of is not None
        seconds = self._workload.seconds_of(result)
        if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
            raise CaseError(f"a call reports {seconds!r:.80} as its seconds. They must be above 0.")
        return seconds

    def _load(self, prepared: Mapping[str, Any]) -> None:
        built = prepared.get("engine", {})
        for name, component in self._workload.components(prepared.get("workload") or {}).items():
            part = self._loaded[name] = self._engine.load(component, built.get(name) or {})
            if not isinstance(part, LoadedComponent):
                who = type(self._engine).__name__
                raise CaseError(f"{who}.load gave {type(part).__name__}, not a LoadedComponent")
        self._workload.loaded = self._loaded
        self._workload.synchronize = self._wait
        self._workload.call = self._workload.drive()
        if not callable(self._workload.call):
            raise CaseError("`bind` and `drive` must give the function to time, not its result")

    def facts(self) -> Facts:
        workload = self._workload
        return {
            "items": workload.items_per_call(),
            "flops": workload.flops_per_call(),
            "cycle": workload.calls_per_cycle(),
            "inputs": workload.distinct_inputs(),
            "varies": workload.varies,
            "is_self_timed": workload.seconds_of is not None,
            "refused": sorted(workload.context.refused),
        }

    def watch(self) -> CallWatch:
        return CallWatch(self._workload.named, self._engine.watcher(self._loaded))

    def figures(self) -> dict[str, list[float]]:
        """Give the figures of the metrics that the engine, the workload and the probes measure."""
        engine, workload, traits = self._engine, self._workload, self._engine.options.traits()
        own = engine.figures(self._loaded)
        figures = checked_figures(own, engine.metrics, engine, may_lack=traits.lacks)
        if "throughput" in figures:  # an engine counts calls
            items = workload.items_per_call()
            figures["throughput"] = [calls * items for calls in figures["throughput"]]
        files = set(workload.model_files())
        if any(file.suffix != ".json" for file in files):  # Seeded weights have only a config.
            figures[MODEL_SIZE.name] = [sum(file.stat().st_size for file in files)]
        if not traits.is_called:
            return figures
        if timer := engine.time_on_device:
            seconds = figures[DEVICE_TIME.name] = [timer(workload.call)]
            while len(seconds) < _DEVICE_SAMPLES and sum(seconds) < _DEVICE_SECONDS:
                seconds.append(timer(workload.call))
        declared = (*workload.metrics, *workload.options.own_metrics())
        figures |= checked_figures(workload.figures(), declared, workload)
        for probe in self._probes:
            given, names = probe.figures(self._whole_call), [each.name for each in probe.metrics]
            figures |= checked_figures(given, probe.metrics, probe, may_lack=names)
        return figures

    def stages(self, folder: Path) -> dict[str, float]:
        return self._workload.stages(folder)

    @cached_property
    def _profiler(self) -> Profiler:
        return self._workload.profiler() or self._engine.profiler(self._loaded)

    def profile(self) -> None:
        self._profiler.record(self.next_call())
        self._wait()

    def end_profile(self, folder: Path) -> list[dict[str, Any]]:
        return self._profiler.finish(folder)

    def profiled_paths(
        self, rows: Sequence[Mapping[str, Any]]
    ) -> list[tuple[Sequence[str], float]]:
        return self._profiler.paths(rows)

    @staticmethod
    def costs() -> Any:
        """Give the module that follows a start or memory. It is imported only for that."""
        from perfsuite.tracing import costs

        return costs

    def steps(self, prepared: Mapping[str, Any], index: int) -> tuple[list[Any], Leaves, Leaves]:
        """Load, and make one call. Give its steps, their arrays, and the call's outputs."""
        from perfsuite.tracing.steps import Steps

        steps = self._engine.steps = Steps(self._workload.context.root)
        outputs: Leaves = {}

        def call() -> None:
            has_inputs = self._workload.distinct_inputs()
            with steps.recording():
                outputs.update(self.outputs_at(index) if has_inputs else self.outputs({}))

        self.load(prepared, call)
        return steps.found, steps.arrays, outputs

    def inputs(self) -> Leaves:
        return {name: portable(tensor) for name, tensor in self._workload.inputs().items()}

    def outputs(self, inputs: Tensors) -> Leaves:
        """Make one call, with `inputs` in place of the seeded ones of the same name."""
        return self._with_precision(self._workload.leaves(inputs))

    def trace(self) -> Leaves:
        """Give what a check compares, in the order in which it is computed."""
        return self._with_precision(self._workload.trace())

    def outputs_at(self, index: int) -> Leaves:
        """Give the outputs for one of a dataset's samples, or of a cycle's sizes."""
        return self._with_precision(self._workload.leaves_at(index))

    def checked_call(self, index: int) -> Call:
        return self._workload.checked_call(index)

    def outputs_of(self, result: object) -> Leaves:
        """Give the outputs in what a `checked_call` has returned."""
        return self._with_precision(self._workload.leaves_of(result))

    def text_to_follow(self, number: int) -> Mapping[str, Any]:
        return self._workload.text_to_follow(number)

    def follow(self, text: Mapping[str, Any], number: int, *, as_control: bool) -> list[Followed]:
        return self._workload.follow(text, number, as_control=as_control)

    def score(self, target: str, outputs: Iterable[Any], chosen: Iterable[bool]) -> float:
        """Call the user's own function on the `chosen` samples, each with its output."""
        pairs = zip(self._workload.samples(), outputs, strict=True)
        figure = _resolve(target)(itertools.compress(pairs, chosen))
        with contextlib.suppress(TypeError, ValueError):
            if math.isfinite(float(figure)):
                return float(figure)
        raise CaseError(f"{target} gave {figure!r:.80}. A score is a finite number.")

    def oracle(self) -> Leaves:
        return self._workload.oracle()

    def diagnose(self, error: BaseException) -> tuple[str | None, str | None]:
        """Give the engine's words for an error that a call raised, and the workload's advice."""
        name = self.latest_input()
        where = f"The latest call had {name}." if name else None
        advice = " ".join(filter(None, [where, self._workload.advice()]))
        return self._engine.words_for(error), advice or None

    def details(self) -> dict[str, Any]:
        files = self._workload.model_files()
        digest = {"model_sha256": digest_files(files)} if files else {}
        return digest | self._workload.details() | self._engine.details

    def versions(self) -> dict[str, str]:
        return self._engine.versions

    def close(self) -> None:
        self._engine.close()

    def _with_precision(self, leaves: Leaves) -> Leaves:
        own = getattr(self._workload.options, "dtype", None)
        precision = coarsest([own, *(part.precision for part in self._loaded.values())])
        return {name: {"precision": precision} | leaf for name, leaf in leaves.items()}

    def _whole_call(self) -> Any:
        result = self._workload.call()
        self._wait()
        return result

    def _wait(self) -> None:
        if self._engine.synchronize:
            self._engine.synchronize()


def _create(part: PartSpec, context: Context) -> Any:
    kind = _resolve(part["target"])
    return kind(revive(kind.options_type, part["options"]), context)


def _create_probes(targets: Iterable[str], context: Context) -> Iterator[Probe]:
    for target in targets:
        try:
            yield _resolve(target)(context)
        except CaseError as error:  # An engine's own interpreter may lack a plug-in.
            context.emit("note", f"a probe was left out: {error}")


def _resolve(target: str) -> Any:
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError) as error:
        raise CaseError(f"{target} cannot be imported by the worker: {error}") from error


def _require_json(prepared: object, owner: object) -> None:
    try:
        json.dumps(prepared)
    except (TypeError, ValueError) as error:
        raise CaseError(f"{type(owner).__name__}.prepare must give JSON: {error}") from error
