"""The tables of engines and workloads in a matrix."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from perfsuite.errors import suggest
from perfsuite.matrix import plugins
from perfsuite.matrix.case import Part
from perfsuite.matrix.metrics import checked_metrics
from perfsuite.matrix.validate import Key, adapter, problem, validate
from perfsuite.sdk.options import EngineOptions, Traits, declared_groups


@dataclass(frozen=True)
class Definition:
    """An `[engines.NAME]` or `[workloads.NAME]` table."""

    name: str
    kind: str
    target: str
    implementation: Any
    written: Mapping[str, Any]

    def part(self, key: Key, params: Mapping[str, Any]) -> Part:
        """Make the part. Params go to its `params` option if any, and else replace options."""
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
            metrics=tuple(m for m in self.implementation.metrics if m.name not in traits.lacks),
            streams=getattr(self.implementation, "streams", False),
            is_concurrent=getattr(self.implementation, "is_concurrent", traits.is_concurrent),
            was=was,
            job_files=tuple(options.job_files()),
        )


def define(section: str, name: str, table: Mapping[str, Any]) -> Definition:
    key = [section, name, "kind"]
    kinds = plugins.registered(section)
    written = dict(table)
    if "kind" not in written:
        raise problem(key, f"is missing. {suggest(name, kinds)}")
    kind = str(written.pop("kind")).strip().lower()
    if kind not in kinds:
        raise problem(key, f"{table['kind']!r} is not known. {suggest(kind, kinds)}")
    try:
        implementation = plugins.implementation(section, kind)
        checked_metrics(implementation)
    except ValueError as error:
        raise problem(key, str(error)) from error
    return Definition(name, kind, kinds[kind].value, implementation, written)
