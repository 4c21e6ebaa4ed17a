"""Calls a model that OpenVINO has compiled, from one thread or several."""

from collections.abc import Callable
from functools import partial
from typing import Any

from perfsuite.sdk import Call, LoadedComponent, Tensors, output_name, to_numpy


class CompiledModel(LoadedComponent):
    """An infer request holds one call's tensors, so there are as many as calls have overlapped."""

    def __init__(self, model: Any, compile_model: Callable[[Any], Any]) -> None:
        # A tensor may have several names, of which only its Result node tells the output's.
        results = (each.friendly_name.rpartition("/sink_port")[0] for each in model.get_results())
        self._output_names = list(map(output_name, results))
        self._input_names = [each.friendly_name for each in model.get_parameters()]
        self._compiled = compile_model(model)
        self._idle = [self._compiled.create_infer_request()]
        self._has_callers = False
        self._ranks = [port.partial_shape.rank for port in self._compiled.inputs]
        self.dtypes = [port.element_type.to_dtype().name for port in self._compiled.inputs]
        self.runs = 0
        self.after_call: Callable[[Any], None] | None = None  # It is given the request.

    def bind(self, inputs: Tensors) -> Call:
        return partial(self._call, [self._tensor(inputs, n) for n in range(len(self._ranks))])

    def named(self, result: Any) -> Any:
        return dict(zip(self._output_names, result.to_tuple(), strict=False))

    def enter_thread(self) -> None:
        self._has_callers = True

    def _tensor(self, inputs: Tensors, index: int) -> Any:
        import numpy as np
        from openvino import Tensor

        array = to_numpy(inputs[self._input_names[index]])
        # Some exports take a scalar, such as a timestep, as a list of one.
        return Tensor(np.array(array, self.dtypes[index], ndmin=self._ranks[index] == 1, order="C"))

    def _call(self, tensors: list[Any]) -> Any:
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._compiled.create_infer_request()
        if self._has_callers:
            # Only this waits in the queue that feeds whichever stream is free.
            request.start_async(tensors)
            request.wait()
            results = request.results
        else:
            results = request.infer(tensors)
        self.runs += 1
        if self.after_call:
            self.after_call(request)
        self._idle.append(request)
        return results
