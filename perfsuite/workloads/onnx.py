"""Any ONNX file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from perfsuite.base import paths
from perfsuite.base.files import is_lfs_pointer
from perfsuite.base.onnx_files import with_external_data
from perfsuite.base.tensors import leading_size
from perfsuite.errors import CaseError, suggest
from perfsuite.sdk.components import Component, OnnxComponent, Tensors, TensorType
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.options import JOB, UNDER_TEST, Count, Doc, PathText, WorkloadOptions
from perfsuite.sdk.workload import Workload
from perfsuite.workloads.axes import names_in
from perfsuite.workloads.inputs import InputSpec, advice_on_drawn, draw_inputs


@dataclass(frozen=True, kw_only=True)
class OnnxOptions(WorkloadOptions):
    path: Annotated[PathText, UNDER_TEST, Doc("The .onnx file, relative to the matrix file.")]
    inputs: Annotated[dict[str, InputSpec], JOB] = field(default_factory=dict)
    params: Annotated[dict[str, Count], JOB, Doc("Sizes of dynamic axes, by name.")] = field(
        default_factory=dict
    )
    items: Annotated[Count | None, JOB, Doc("Items per call. The default is the batch size.")] = (
        None
    )


class OnnxWorkload(Workload[OnnxOptions]):
    options_type = OnnxOptions
    provides = ("onnx",)

    def probe(self) -> None:
        self._model_path()

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        return {"model": OnnxComponent(self._model_path(), self._draw_inputs)}

    def items_per_call(self) -> int:
        return self.options.items or leading_size(self.inputs())

    def advice(self) -> str | None:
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
        options = self.options
        named_axes = {
            param
            for name, declared in signature.items()
            for spec in [options.inputs.get(name, InputSpec())]
            for axis in (*(spec.shape or declared.shape), *spec.texts())
            if isinstance(axis, str)
            for param in (axis, *names_in(axis))
        }
        for param in options.params:
            # Otherwise cases with different ids would measure the same thing.
            if param not in named_axes:
                raise CaseError(f"params.{param} sizes no axis. {suggest(param, named_axes)}")
        return draw_inputs(
            signature, options.inputs, options.params, seed=options.seed, context=self.context
        )
