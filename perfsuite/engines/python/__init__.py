"""Calls what a workload's factory returns, and sees its work through to the end."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from perfsuite.base.finishing import Finisher, event_loop
from perfsuite.engines.python.habits import Habits
from perfsuite.engines.torch import LoadedModule
from perfsuite.engines.torch.profiler import TorchProfiler
from perfsuite.sdk import Profiler
from perfsuite.sdk.components import Call, Component, Tensors, TorchModel, require_python
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.engine import Engine, LoadedComponent, Watcher
from perfsuite.sdk.options import OwnDeviceOptions
from perfsuite.sdk.python_profiler import PythonProfiler

# Any one sample of a dataset may be the only lazy one, so small results are always searched.
_FREE_STEPS = 16


class LoadedCallable(LoadedComponent):
    def __init__(self, call: Call, wait: Callable[[], None]) -> None:
        self.call = call
        # The first call may be what starts CUDA. The clock waits for the device after later ones.
        self._after_first_call = [wait]
        self._finisher = Finisher()

    def event_loop(self) -> Any:
        return event_loop() if self._finisher.runs_as_task else None

    def named(self, result: Any) -> Any:
        return self._finisher.finish_all([result])

    def bind(self, inputs: Tensors) -> Call:
        call, finisher, plain = self.call, self._finisher, self._finisher.plain
        if inputs:
            call = partial(call, *inputs.get("arguments", ()), **inputs.get("keywords", {}))
        free_steps = _FREE_STEPS if inputs else 0

        def finished_call() -> Any:
            result = call()
            if type(result) in plain:
                return result
            box = [result]
            del result
            finisher.finish(box, free_steps)
            if self._after_first_call:
                self._after_first_call.pop()()
            return box[0]

        def as_task() -> Any:
            return finisher.finish_as_task([call()], free_steps)

        finished_call.as_task = as_task  # type: ignore[attr-defined]
        return finished_call


class PythonEngine(Engine[OwnDeviceOptions]):
    options_type = OwnDeviceOptions
    accepts = frozenset({"python"})

    _synchronize: Callable[[], None] | None = None

    @property
    def synchronize(self) -> Callable[[], None] | None:  # type: ignore[override]
        """Asked before each sample, as the user's code may start CUDA at any time."""
        from perfsuite.engines.python.cuda import find_synchronize

        self._synchronize = self._synchronize or find_synchronize()
        return self._synchronize

    def start(self) -> None:
        self._wait()  # imports what it needs, which is no part of the load

    def load(self, component: Component, prepared: Prepared) -> LoadedComponent:
        built = require_python(component, "python").build()
        if isinstance(built, TorchModel):
            return LoadedModule(built)
        if inspect.iscoroutinefunction(built) or inspect.isasyncgenfunction(built):
            event_loop()  # so that the first call does not pay for it
        return LoadedCallable(built, self._wait)

    def _wait(self) -> None:
        if synchronize := self.synchronize:
            synchronize()

    def watcher(self, loaded: Mapping[str, Any]) -> Watcher:
        (part,) = loaded.values()
        return Habits(getattr(part, "call", None), part.inputs)

    def profiler(self, loaded: Mapping[str, Any]) -> Profiler:
        modules = {k: v.model.module for k, v in loaded.items() if isinstance(v, LoadedModule)}
        if not modules:
            return PythonProfiler(self.context.root)
        return TorchProfiler(modules, on_gpu=self.synchronize is not None, compiled=False)
