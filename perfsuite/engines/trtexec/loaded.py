"""A built engine with its seeded inputs. Each call is a run of trtexec."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from perfsuite.engines.trtexec.bindings import NOT_IN_NUMPY, read_raw
from perfsuite.engines.trtexec.queries import Feed, Queries
from perfsuite.engines.trtexec.survey import Survey
from perfsuite.errors import CaseError, NotMeasuredError
from perfsuite.sdk import Call, LoadedComponent, Tensors, TensorType, output_name


class LoadedPlan(LoadedComponent):
    def __init__(
        self,
        queries: Queries,
        survey: Survey,
        draw_inputs: Callable[[Mapping[str, TensorType]], Tensors],
    ) -> None:
        self.queries, self._survey = queries, survey
        shapes = {name: tuple(shape) for name, shape in survey.shapes.items()}
        if survey.why_unfed:
            self.inputs = {name: SimpleNamespace(shape=shape) for name, shape in shapes.items()}
            return
        drawn = draw_inputs({k: TensorType(self._drawn_as(k), v) for k, v in shapes.items()})
        given = {k: read_raw(v, self._dtype(k), shapes[k]) for k, v in queries.users_files.items()}
        self.inputs = {name: each for name, each in drawn.items() if name in shapes} | given

    def feed(self, inputs: Tensors) -> Feed:
        import numpy as np

        if self._survey.why_unfed:
            return {}
        for name, shape in self._survey.shapes.items():
            # trtexec would read what it needs of a file that is too long.
            if (list(np.shape(inputs[name])) or [1]) != (shape or [1]):
                given = list(np.shape(inputs[name]))
                raise CaseError(f"{name} has shape {given}; it was built for {shape}")
        return {name: (inputs[name], self._dtype(name)) for name in self._survey.shapes}

    def bind(self, inputs: Tensors) -> Call:
        def call() -> dict[str, Any]:
            if why := self._survey.why_no_outputs:
                raise NotMeasuredError(f"trtexec gives no outputs, as {why}")
            return self.queries.outputs(self.feed(inputs), self._survey.outputs_as_text)

        return call

    def named(self, result: Any) -> Any:
        return {output_name(name): array for name, array in result.items()}

    def _dtype(self, name: str) -> str:
        return str(self._survey.dtypes[name])

    def _drawn_as(self, name: str) -> str:
        return "float32" if self._dtype(name) in NOT_IN_NUMPY else self._dtype(name)
