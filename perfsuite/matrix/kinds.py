"""Engine and workload kinds, found by entry point, and their tables in a matrix."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any

from perfsuite.errors import suggest
from perfsuite.matrix.case import Part
from perfsuite.matrix.validate import Key, adapter, problem, validate
from perfsuite.sdk.options import EngineOptions, Traits, declared_groups

_entry_points = cache(metadata.entry_points)  # one scan serves both groups


def registered(section: str) -> dict[str, metadata.EntryPoint]:
    """The kinds for "engines" or "workloads"."""
    return {point.name: point for point in _entry_points().select(group=f"perfsuite.{section}")}


@dataclass(frozen=True)
class Definition:
    """An `[engines.NAME]` or `[workloads.NAME]` table."""

    name: str
    kind: str
    target: str
    implementation: Any
    written: Mapping[str, Any]

    def part(self, key: Key, params: Mapping[str, Any]) -> Part:
        """Params go to the kind's `params` option if it has one, and else replace its options."""
        table = self.implementation.options_type
        if params and any(option.name == "params" for option in dataclasses.fields(table)):
            written = {**self.written, "params": {**self.written.get("params", {}), **params}}
            key = key[:-1]
        else:
            written = {**self.written, **params}
        options = validate(table, written, key)
        plain = adapter(table).dump_python(options, mode="json", exclude_defaults=True)
        traits = options.traits() if isinstance(options, EngineOptions) else Traits()
        was = plain.pop("was", None)  # which means nothing to a worker
        return Part(
            *(self.name, self.kind, self.target, plain, table.NOT_IN_FINGERPRINT, traits),
            groups=declared_groups(table),
            was=was,
            job_files=tuple(options.job_files()),
        )


def define(section: str, name: str, table: Mapping[str, Any]) -> Definition:
    key = [section, name, "kind"]
    kinds = registered(section)
    written = dict(table)
    if "kind" not in written:
        raise problem(key, f"is missing. {suggest(name, kinds)}")
    kind = str(written.pop("kind")).strip().lower()
    if kind not in kinds:
        raise problem(key, f"{table['kind']!r} is not known. {suggest(kind, kinds)}")
    try:
        implementation = kinds[kind].load()
    except Exception as error:  # another package's code
        raise problem(key, f"{kinds[kind].value} cannot be imported: {error!r}") from error
    return Definition(name, kind, kinds[kind].value, implementation, written)
