"""The engines, workloads and probes that are installed, found by entry point."""

from functools import cache
from importlib import metadata
from typing import Any

from perfsuite.sdk import Engine, Probe, Workload

BASES: dict[str, type] = {"engines": Engine, "workloads": Workload, "probes": Probe}
_REQUIRED = {"engines": "accepts", "workloads": "provides", "probes": "metrics"}
_entry_points = cache(metadata.entry_points)  # one scan serves all groups


@cache
def registered(section: str) -> dict[str, metadata.EntryPoint]:
    return {point.name: point for point in _entry_points().select(group=f"perfsuite.{section}")}


@cache
def implementation(section: str, kind: str) -> Any:
    """The class. Raises ValueError if it is not fit for use."""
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
