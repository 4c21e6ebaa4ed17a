"""One workload on one engine, inside a worker.

The worker's server drives this class. When perfsuite compares its own commits, the server comes
from one commit and this class from another, so its methods keep their names and signatures.
"""

from __future__ import annotations

import contextlib
import json
import math
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from perfsuite.base.cache import Cache, Emit
from perfsuite.base.files import digest_files
from perfsuite.base.streaming import LISTENER
from perfsuite.base.tensors import Leaves, coarsest, portable
from perfsuite.errors import CaseError
from perfsuite.sdk import Call, Context, Engine, LoadedComponent, Prepared, Probe, Tensors, Workload
from perfsuite.sdk.call_watch import CallWatch
from perfsuite.sdk.engine import DEVICE_TIME
from perfsuite.sdk.metric import checked_figures
from perfsuite.sdk.options import revive
from perfsuite.sdk.profiler import Profiler

_DEVICE_SAMPLES = 20
_DEVICE_SECONDS = 0.5


class Job:
    listener = LISTENER

    def __init__(self, spec: Mapping[str, Any], emit: Emit) -> None:
        context = self._context = Context(
            Path(spec["root"]),
            Cache(Path(spec["cache_dir"]), emit),
            emit,
            spec.get("profiling", False),
        )
        self._engine: Engine[Any] = _create(spec["engine"], context)
        self._workload: Workload[Any] = _create(spec["workload"], context)
        self._workload.form = next(f for f in self._workload.provides if f in self._engine.accepts)
        self._loaded: dict[str, LoadedComponent] = {}
        self._probes: list[str] = spec.get("probes", [])
        self._calls_made = 0
        self._engine.start()

    @property
    def synchronize(self) -> Callable[[], None] | None:
        return self._engine.synchronize

    @property
    def may_stream(self) -> bool:
        return self._workload.streams or self._engine.options.traits().may_stream

    @property
    def varies(self) -> bool:
        return self._workload.varies

    def next_call(self) -> Call:
        """Both sides of a comparison make as many, so a pair of calls has the same inputs."""
        self._calls_made += 1
        return self._workload.nth_call(self._calls_made)

    def latest_input(self) -> str:
        return self._workload.latest_input()

    def enter_thread(self) -> None:
        for part in self._loaded.values():
            part.enter_thread()

    def event_loop(self) -> Any:
        return next(filter(None, (part.event_loop() for part in self._loaded.values())), None)

    def probe(self) -> None:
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

    def load(self, prepared: Prepared) -> Call:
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
        return self._workload.call

    def facts(self) -> dict[str, Any]:
        """What the parent needs to know of a call."""
        workload = self._workload
        return {
            "items": workload.items_per_call(),
            "flops": workload.flops_per_call(),
            "cycle": workload.calls_per_cycle(),
            "inputs": workload.distinct_inputs(),
            "gives_outputs": self._engine.options.traits().gives_outputs,
        }

    def watch(self) -> CallWatch:
        return CallWatch(self._workload.named, self._engine.watcher(self._loaded))

    def figures(self) -> dict[str, list[float]]:
        """The samples of the metrics that the engine, the workload and the probes measure."""
        engine, workload, traits = self._engine, self._workload, self._engine.options.traits()
        own = engine.figures(self._loaded)
        figures = checked_figures(own, engine.metrics, engine, may_lack=traits.lacks)
        if "throughput" in figures:  # an engine counts calls
            items = workload.items_per_call()
            figures["throughput"] = [calls * items for calls in figures["throughput"]]
        if not traits.is_called:
            return figures
        if timer := engine.time_on_device:
            seconds = figures[DEVICE_TIME.name] = [timer(workload.call)]
            while len(seconds) < _DEVICE_SAMPLES and sum(seconds) < _DEVICE_SECONDS:
                seconds.append(timer(workload.call))
        figures |= checked_figures(workload.figures(), workload.metrics, workload)
        for target in self._probes:
            figures |= self._read_probe(target)
        return figures

    def stages(self, folder: Path) -> dict[str, float]:
        return self._workload.stages(folder)

    @cached_property
    def _profiler(self) -> Profiler:
        return self._engine.profiler(self._loaded)

    def profile(self) -> None:
        self._profiler.record(self.next_call())
        self._wait()

    def end_profile(self, folder: Path) -> list[dict[str, Any]]:
        return self._profiler.finish(folder)

    def inputs(self) -> Leaves:
        return {name: portable(tensor) for name, tensor in self._workload.inputs().items()}

    def outputs(self, inputs: Tensors) -> Leaves:
        """Make one call, with `inputs` in place of the seeded ones of the same name."""
        return self._with_precision(self._workload.leaves(inputs))

    def trace(self) -> Leaves:
        """What a check compares, in the order in which it is computed."""
        return self._with_precision(self._workload.trace())

    def outputs_at(self, index: int) -> Leaves:
        """Of one of a dataset's samples, or of a cycle's sizes."""
        return self._with_precision(self._workload.leaves_at(index))

    def follow(self, tokens: list[list[int]], index: int = 0) -> list[list[bool]]:
        return self._workload.follow(tokens, index)

    def score(self, target: str, outputs: Iterable[Any]) -> float:
        """The user's own figure, of one output for each sample."""
        figure = _resolve(target)(zip(self._workload.samples(), outputs, strict=True))
        with contextlib.suppress(TypeError, ValueError):
            if math.isfinite(float(figure)):
                return float(figure)
        raise CaseError(f"{target} gave {figure!r:.80}. A score is a finite number.")

    def oracle(self) -> Leaves:
        return self._workload.oracle()

    def diagnose(self, error: BaseException) -> tuple[str | None, str | None]:
        """Of a call that has raised: the engine's words for it, and the workload's advice."""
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

    def _read_probe(self, target: str) -> dict[str, list[float]]:
        try:
            probe: Probe = _resolve(target)(self._context)
        except CaseError as error:  # as under an engine's own interpreter
            self._context.emit("note", f"a probe was left out: {error}")
            return {}

        def whole_call() -> Any:
            result = self._workload.call()
            self._wait()
            return result

        names = [metric.name for metric in probe.metrics]
        return checked_figures(probe.figures(whole_call), probe.metrics, probe, may_lack=names)

    def _wait(self) -> None:
        if self._engine.synchronize:
            self._engine.synchronize()


def _create(part: Mapping[str, Any], context: Context) -> Any:
    kind = _resolve(part["target"])
    return kind(revive(kind.options_type, part["options"]), context)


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
