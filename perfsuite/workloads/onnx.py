"""Any ONNX file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from perfsuite.base import paths
from perfsuite.base.files import is_lfs_pointer
from perfsuite.base.onnx_files import with_external_data
from perfsuite.errors import CaseError, suggest
from perfsuite.sdk.components import Component, OnnxComponent, Tensors, TensorType
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.options import JOB, UNDER_TEST, Count, Doc, PathText
from perfsuite.workloads.axes import names_in
from perfsuite.workloads.inputs import InputSpec, Items, advice_on_drawn, draw_inputs
from perfsuite.workloads.traffic import Size, TrafficOptions, TrafficWorkload


@dataclass(frozen=True, kw_only=True)
class OnnxOptions(TrafficOptions):
    path: Annotated[PathText, UNDER_TEST, Doc("The .onnx file, relative to the matrix file.")]
    inputs: Annotated[dict[str, InputSpec], JOB] = field(default_factory=dict)
    params: Annotated[dict[str, Count], JOB, Doc("Sizes of dynamic axes, by name.")] = field(
        default_factory=dict
    )
    items: Items = None


class OnnxWorkload(TrafficWorkload[OnnxOptions]):
    options_type = OnnxOptions
    provides = ("onnx",)

    def probe(self) -> None:
        self._model_path()

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        return {"model": OnnxComponent(self._model_path(), self._draw_inputs)}

    def inputs_of_sample(self, value: Any) -> Tensors:
        return {**self.inputs(), **self.arrays_of(value, self._signature)}

    def inputs_of_size(self, index: int) -> Tensors:
        return self._of_sizes[index]

    def items_per_call(self) -> float:
        batch = self.mean_batch_size  # Finding it checks every sample.
        return self.options.items or batch

    def advice(self) -> str | None:
        if self.options.dataset:
            return None
        return advice_on_drawn(self.inputs(), self.options.inputs)

    def model_files(self) -> list[Path]:
        return with_external_data(self._model_path())

    def _model_path(self) -> Path:
        path = paths.require(self.context.root, self.options.path)
        if not path.is_file():
            raise CaseError(f"{path} is a folder. Name the .onnx file in it.")
        if is_lfs_pointer(path):
            raise CaseError(f"{path} is a Git LFS pointer, not a model. Run `git lfs pull`.")
        return path

    def _draw_inputs(self, signature: Mapping[str, TensorType]) -> Tensors:
        options, self._signature = self.options, signature
        named_axes = {
            param
            for name, declared in signature.items()
            for spec in [options.inputs.get(name, InputSpec())]
            for axis in (*(spec.shape or declared.shape), *spec.texts())
            if isinstance(axis, str)
            for param in (axis, *names_in(axis))
        }
        for param in (*options.params, *options.cycle):
            # Otherwise cases with different ids would measure the same thing.
            if param not in named_axes:
                key = "cycle" if param in options.cycle else "params"
                raise CaseError(f"{key}.{param} sizes no axis. {suggest(param, named_axes)}")
        given = self._first_sample()
        self._of_sizes = [self._draw(size, given) for size in options.sizes or [{}]]
        return self._of_sizes[0]

    def _first_sample(self) -> Tensors:
        if not self.options.dataset:
            return {}
        return self.of_sample(self.dataset[0], lambda value: self.arrays_of(value, self._signature))

    def _draw(self, size: Size, given: Tensors) -> Tensors:
        options = self.options
        signature = {name: each for name, each in self._signature.items() if name not in given}
        specs = {name: each for name, each in options.inputs.items() if name not in given}
        sizes = {**options.params, **size}
        drawn = draw_inputs(signature, specs, sizes, seed=options.seed, context=self.context)
        return {name: given.get(name, drawn.get(name)) for name in self._signature}
