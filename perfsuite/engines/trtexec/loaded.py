"""A built engine with its seeded inputs. Each call is a run of trtexec.

One query first surveys the engine, to learn what it can be given and what it gives back.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from perfsuite.engines.profiles import Shape
from perfsuite.engines.tensorrt.build_source import Version
from perfsuite.engines.trtexec.arguments import entries
from perfsuite.engines.trtexec.bindings import NOT_IN_NUMPY, Binding, read_raw
from perfsuite.engines.trtexec.commands import spell
from perfsuite.engines.trtexec.queries import Feed, Queries
from perfsuite.errors import CaseError, NotMeasuredError, suggest
from perfsuite.sdk import Call, LoadedComponent, Tensors, TensorType, output_name

_SHAPE_TENSOR = re.compile(r"Set input shape tensor (.*) to: ")
_FIRST_WITH_FINAL_SHAPES = (10, 4)


@dataclass(frozen=True)
class Survey:
    """Its fields are JSON, so that it passes from the preparing worker to the measuring ones."""

    shapes: dict[str, list[int]]  # of the inputs, apart from shape tensors
    dtypes: dict[str, str | None]  # of the inputs and the outputs
    outputs_as_text: list[str]
    why_unfed: str | None  # and so timed on trtexec's random values
    why_no_outputs: str | None


def survey(
    queries: Queries, version: Version, sized: Mapping[str, Shape], build_arguments: list[str]
) -> Survey:
    """`sized` has the shapes that the workload asks for."""
    bindings, log = queries.bindings()
    if not bindings:
        raise CaseError("trtexec names no input or output in its log, so the batch is not known")
    shape_tensors = _shape_tensors(bindings, log, entries(queries.command, "--shapes"))
    inputs = [each for each in bindings if each.is_input and each.name not in shape_tensors]
    outputs = [each for each in bindings if not each.is_input]
    for each in bindings:
        wanted = sized.get(each.name) if each.is_input else None
        if wanted is not None and (tuple(wanted) or (1,)) != (each.shape or (1,)):
            raise CaseError(
                f"input {each.name!r} has shape {list(wanted)} in the workload, "
                f"but trtexec runs it as {list(each.shape or ())}"
            )
    for name in queries.users_files.keys() - (names := [each.name for each in inputs]):
        raise CaseError(f"--loadInputs cannot give values to {name!r}. {suggest(name, names)}")
    why_unfed = why_no_outputs = _why_unfed(inputs, queries, build_arguments)
    if version < _FIRST_WITH_FINAL_SHAPES and any(each.shape is None for each in outputs):
        why_no_outputs = "before 10.4 it does not tell the shapes that depend on the data"
    are_reordered = _is_reordered(build_arguments, "--outputIOFormats")
    return Survey(
        {each.name: list(each.shape or ()) for each in inputs},
        {each.name: each.dtype for each in bindings},
        [each.name for each in outputs if are_reordered or not each.file],
        why_unfed,
        why_no_outputs,
    )


def _shape_tensors(bindings: list[Binding], log: str, given: Mapping[str, str]) -> set[str]:
    """--shapes gives their values. 8.6 does not name them, but their shape is then another."""
    return set(_SHAPE_TENSOR.findall(log)) | {
        each.name
        for each in bindings
        if each.name in given and len(each.shape or ()) < 2
        if given[each.name] != (spell(each.shape or ()) or "scalar")
    }


def _why_unfed(inputs: list[Binding], queries: Queries, build_arguments: list[str]) -> str | None:
    if not queries.can_dump:
        return "before 8.6 it does not tell the types of an engine's tensors"
    if _is_reordered(build_arguments, "--inputIOFormats"):
        return "--inputIOFormats reorders or quantizes the inputs"
    for each in inputs:
        if not each.file:
            return f"input {each.name!r} is packed or padded in the engine"
        if re.search("[,']", each.name):
            return f"it cannot be given the name {each.name!r}"
    return None


def _is_reordered(build_arguments: list[str], flag: str) -> bool:
    lists = (each.partition("=")[2] for each in build_arguments if each.startswith(f"{flag}="))
    formats = (entry for listed in lists for entry in listed.split(","))
    return any(not re.fullmatch(r"(?!int8:)(\w+:)?chw", entry) for entry in formats)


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
