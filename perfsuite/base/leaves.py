"""Names the values inside whatever a call returns."""

from __future__ import annotations

import array
import contextlib
import dataclasses
import sys
from collections import UserList, deque
from collections.abc import Iterator, Mapping
from enum import Enum
from types import MemberDescriptorType
from typing import Any

SCALARS = (bool, int, float, str, type(None))
DEEPEST = 50

_NO_OBJECTS = (*SCALARS, complex, Mapping, list, tuple, bytes, bytearray, set, frozenset)


class TooDeep:
    """Stands for what is nested too far down to be compared."""


def flatten(value: Any) -> dict[str, Any]:
    """Name each leaf by its path: `logits`, `hidden.0`, or `output` for a lone value."""
    return dict(leaves(value))


def leaves(value: Any, path: str = "", parents: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    if id(value) in parents:
        yield path, "a reference back to what holds it"
        return
    inner = TooDeep() if len(parents) > DEEPEST else _contents(value)
    parents = (*parents, id(value))
    if isinstance(inner, Mapping) and not is_scipy_sparse(inner) and inner:
        for key, item in inner.items():
            yield from leaves(item, f"{path}.{key}" if path else str(key), parents)
    elif isinstance(inner, list | tuple) and not _is_flat(inner):
        for index, item in enumerate(inner):
            yield from leaves(item, f"{path or 'output'}.{index}", parents)
    else:
        yield path or "output", inner


def is_numpy_array(value: object) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].ndarray)


def is_scipy_sparse(value: object) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def gives_an_array(value: object) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__array_interface__")


def _contents(value: Any) -> Any:
    """What an object holds, as a mapping or a list. A leaf is returned as it is."""
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, _NO_OBJECTS):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, deque | array.array | UserList):
        return list(value)
    if is_numpy_array(value) and value.dtype.kind == "O" and set(map(type, value.flat)) != {str}:
        return value.tolist()
    if is_scipy_sparse(value) or gives_an_array(value) or callable(value):
        return value
    return value if is_standard(type(value)) else attributes(value) or value


def is_standard(kind: type) -> bool:
    """The standard library's objects are threads, paths, ids and times, which differ anyway."""
    is_its_own = str(kind.__module__).partition(".")[0] in sys.stdlib_module_names
    return is_its_own and not kind.__name__.endswith("Namespace")


def attributes(value: Any) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__:
        for name, member in vars(kind).items():
            if isinstance(member, MemberDescriptorType):  # a slot
                with contextlib.suppress(AttributeError):  # that was never set
                    found[name] = member.__get__(value)
    return {name: item for name, item in found.items() if not str(name).startswith("__")}


def _is_flat(items: list[Any] | tuple[Any, ...]) -> bool:
    kinds = set(map(type, items))
    return kinds <= {int, float} or kinds == {str} or kinds == {bool}
