"""A factory in the user's code, which returns a callable or a torch module with inputs."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from perfsuite.base.finishing import event_loop
from perfsuite.errors import CaseError, suggest
from perfsuite.sdk.components import (
    Call,
    Component,
    PythonComponent,
    Tensors,
    TensorType,
    TorchModel,
)
from perfsuite.sdk.context import Prepared
from perfsuite.sdk.options import JOB, UNDER_TEST, Doc, JsonValue, Parse, at_least
from perfsuite.sdk.samples.folders import MediaFile
from perfsuite.sdk.samples.tables import Row
from perfsuite.workloads.axes import names_in
from perfsuite.workloads.inputs import InputSpec, advice_on_drawn, draw_inputs
from perfsuite.workloads.seeding import seed_libraries
from perfsuite.workloads.traffic import Size, TrafficOptions, TrafficWorkload


def _factory_name(value: object) -> str:
    module, _, function = (part.strip() for part in str(value).partition(":"))
    module = re.sub(r"[/\\]", ".", module.removeprefix("./").removesuffix(".py"))
    if not (re.fullmatch(r"[\w-]+(\.[\w-]+)*", module) and function.isidentifier()):
        raise ValueError(f'{value!r} should name a module and a function, as in "bench:make".')
    return f"{module}:{function}"


def _count_or_name(value: object) -> object:
    return value if str(value).isidentifier() and type(value) is str else at_least(1).convert(value)


@dataclass(frozen=True, kw_only=True)
class PythonOptions(TrafficOptions):
    factory: Annotated[
        str, UNDER_TEST, Parse(_factory_name), Doc("module:function, called with the params.")
    ]
    params: Annotated[dict[str, JsonValue], JOB] = field(default_factory=dict)
    inputs: Annotated[
        dict[str, InputSpec], JOB, Doc("For a factory that returns a torch module alone.")
    ] = field(default_factory=dict)
    items: Annotated[
        int | str | None,
        JOB,
        Parse(_count_or_name),
        Doc("Items per call, or the param that has their number. The default is the batch size."),
    ] = None


class PythonWorkload(TrafficWorkload[PythonOptions]):
    options_type = PythonOptions
    provides = ("python",)

    def probe(self) -> None:
        self._import_factory()

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        return {"model": PythonComponent(self._build, is_dynamic=self.varies)}

    def inputs_of_sample(self, value: Any) -> Tensors:
        if self.inputs():
            return super().inputs_of_sample(value)
        if isinstance(value, Row):
            text = self.text_of(value)
            value = dict(value) if text is None else text
        return {"arguments": (str(value) if isinstance(value, MediaFile) else value,)}

    def inputs_of_size(self, index: int) -> Tensors:
        return self._of_sizes[index] if self.inputs() else {"keywords": self._sizes[index]}

    def items_per_call(self) -> float:
        batch = self.mean_batch_size  # Finding it checks every sample.
        if not isinstance(items := self.options.items, str):
            return items or batch
        if type(count := self.options.params.get(items)) is not int or count < 1:
            raise CaseError(f"`items` names {items!r}, which must be a param with a whole number")
        return count

    @cached_property
    def _of_sizes(self) -> list[Tensors]:
        return list(map(self._draw_inputs, self._sizes))

    def advice(self) -> str | None:
        return advice_on_drawn(self.inputs(), self.options.inputs) if self.options.inputs else None

    def _import_factory(self) -> Callable[..., Any]:
        module_name, _, name = self.options.factory.partition(":")
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise  # one of the module's own imports
            raise CaseError(
                f"there is no module {module_name!r} in {self.context.root}, its src folder "
                "or the installed packages"
            ) from error
        factory: Callable[..., Any] | None = getattr(module, name, None)
        if not callable(factory):
            functions = [key for key, value in vars(module).items() if callable(value)]
            raise CaseError(
                f"{module.__file__} has no function {name!r}. {suggest(name, functions)}"
            )
        return factory

    def _build(self) -> TorchModel | Call:
        seed_libraries(self.options.seed)  # for weights made while the module is imported
        factory = self._import_factory()
        seed_libraries(self.options.seed)
        made = factory(**self.options.params)
        if inspect.isawaitable(made):
            made = event_loop().run_until_complete(made)
        if _is_module(made):
            return _describe_call(made, self._draw_inputs(self.options.largest))
        if self.options.inputs:
            raise CaseError("`inputs` is only for a factory that returns a torch module alone")
        if isinstance(made, tuple | list) and len(made) == 2 and _is_module(made[0]):
            if self.options.cycle:
                raise CaseError(
                    "`cycle` cannot resize a factory's own inputs. Return the module alone, and "
                    "name the axes in the workload's `inputs`."
                )
            return _describe_call(*made)
        if not callable(made):
            raise CaseError(
                f"{self.options.factory} returned {type(made).__name__}. It should return the "
                "callable to time, or (torch module, inputs)."
            )
        call: Call = made
        return call

    def _draw_inputs(self, size: Size) -> dict[str, Any]:
        specs = self.options.inputs
        if not specs or any(spec.shape is None and not spec.file for spec in specs.values()):
            raise CaseError(
                f"{self.options.factory} returned a torch module alone. Return (module, inputs), "
                "or give each input a shape in the workload's `inputs` table."
            )
        signature = {name: TensorType(spec.dtype or "float32", ()) for name, spec in specs.items()}
        axes = {n for spec in specs.values() for a in spec.shape or () for n in names_in(str(a))}
        for name in size.keys() - axes:
            raise CaseError(f"cycle.{name} sizes no axis. {suggest(name, axes)}")
        sizes = {**self.options.params, **size}
        return draw_inputs(signature, specs, sizes, seed=self.options.seed, context=self.context)


def _is_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def _describe_call(module: Any, example: Any) -> TorchModel:
    """Name the tensors in `example`, which has keywords, positional arguments, or the only one."""
    import torch

    by_keyword = isinstance(example, Mapping)
    if not by_keyword:
        values = example if isinstance(example, tuple | list) else [example]
        example = dict(zip(_parameter_names(module, len(values)), values, strict=True))
    inputs = {}

    def collect(name: str, tensor: Any) -> None:
        inputs[name] = torch.as_tensor(tensor)

    _map_tensors(example, collect, "")

    def arguments(given: Tensors) -> tuple[tuple[Any, ...], dict[str, Any]]:
        filled = _map_tensors(example, lambda name, _: given[name], "")
        return ((), filled) if by_keyword else (tuple(filled.values()), {})

    return TorchModel(module.eval(), inputs, arguments)


def _parameter_names(module: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except ValueError:  # TorchScript
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"input_{index}" for index in range(len(names), count)]


def _map_tensors(value: Any, replace: Callable[[str, Any], Any], path: str) -> Any:
    def descend(key: object, item: Any) -> Any:
        return _map_tensors(item, replace, f"{path}.{key}" if path else str(key))

    if isinstance(value, Mapping):
        return {key: descend(key, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(descend(index, item) for index, item in enumerate(value))
    return replace(path, value) if hasattr(value, "__dlpack__") else value
