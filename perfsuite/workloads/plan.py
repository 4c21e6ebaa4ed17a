"""A saved TensorRT engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from perfsuite.base import paths
from perfsuite.base.tensors import leading_size
from perfsuite.sdk.components import Component, PlanComponent, Tensors, TensorType
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.options import JOB, UNDER_TEST, Doc, PathText, WorkloadOptions
from perfsuite.sdk.samples.folders import read_array
from perfsuite.sdk.workload import Workload
from perfsuite.workloads.inputs import InputSpec, Items, draw_inputs


@dataclass(frozen=True, kw_only=True)
class PlanOptions(WorkloadOptions):
    path: Annotated[PathText, UNDER_TEST, Doc("The engine file, relative to the matrix file.")]
    inputs: Annotated[dict[str, InputSpec], JOB] = field(default_factory=dict)
    items: Items = None

    def __post_init__(self) -> None:
        if any(isinstance(axis, str) for spec in self.inputs.values() for axis in spec.shape or ()):
            raise ValueError("a saved engine's axes have no names. Give each shape as numbers.")


class PlanWorkload(Workload[PlanOptions]):
    options_type = PlanOptions
    provides = ("plan",)

    def probe(self) -> None:
        self.model_files()

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        given = {name: self._given_shape(spec) for name, spec in self.options.inputs.items()}
        shapes = {name: shape for name, shape in given.items() if shape}
        return {"model": PlanComponent(self.model_files()[0], self._draw_inputs, shapes)}

    def items_per_call(self) -> int:
        return self.options.items or leading_size(self.inputs())

    def model_files(self) -> list[Path]:
        return [paths.require(self.context.root, self.options.path)]

    def _given_shape(self, spec: InputSpec) -> tuple[int, ...]:
        if spec.file:
            return tuple(read_array(paths.require(self.context.root, spec.file)).shape)
        return tuple(map(int, spec.shape or ()))

    def _draw_inputs(self, signature: Mapping[str, TensorType]) -> Tensors:
        options = self.options
        return draw_inputs(signature, options.inputs, {}, seed=options.seed, context=self.context)
