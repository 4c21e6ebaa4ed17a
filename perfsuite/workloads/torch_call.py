"""Names the tensors in a torch module's example arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from perfsuite.sdk import Tensors, TorchModel


def describe_call(module: Any, example: Any) -> TorchModel:
    """`example` holds keyword arguments, positional ones, or the only argument."""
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
    import inspect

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
