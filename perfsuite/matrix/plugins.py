"""The engines, workloads and probes that are installed, and the built-in drivers and probes."""

import importlib
import inspect
import pkgutil
from functools import cache
from importlib import metadata
from types import ModuleType
from typing import Any, TypeVar

from perfsuite.sdk import Engine, Probe, Workload

BASES: dict[str, type] = {"engines": Engine, "workloads": Workload, "probes": Probe}
_REQUIRED = {"engines": "accepts", "workloads": "provides", "probes": "metrics"}
_entry_points = cache(metadata.entry_points)  # one scan serves all groups

T = TypeVar("T")


def built_in(package: ModuleType, base: type[T]) -> list[type[T]]:
    """Find the classes of a kind that a package's modules define, so that no list names them."""
    names = (f"{package.__name__}.{each.name}" for each in pkgutil.iter_modules(package.__path__))
    return [
        kind
        for name in names
        for _, kind in inspect.getmembers(importlib.import_module(name), inspect.isclass)
        if kind.__module__ == name and issubclass(kind, base)
    ]


@cache
def registered(section: str) -> dict[str, metadata.EntryPoint]:
    return {point.name: point for point in _entry_points().select(group=f"perfsuite.{section}")}


@cache
def implementation(section: str, kind: str) -> Any:
    """Return the class. Raise ValueError if it is not fit for use."""
    point, base = registered(section)[kind], BASES[section]
    try:
        found: Any = point.load()
    except Exception as error:  # another package's code
        raise ValueError(f"{point.value} cannot be imported: {error!r}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"{point.value} is not a subclass of perfsuite.sdk.{base.__name__}")
    lacking = {*getattr(found, "__abstractmethods__", ())}
    if not getattr(found, _REQUIRED[section], None):
        lacking.add(_REQUIRED[section])
    if lacking:
        raise ValueError(f"{point.value} must define {' and '.join(sorted(lacking))}")
    return found
