"""The tables of engines and workloads in a matrix."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from perfsuite.errors import MatrixError, suggest
from perfsuite.matrix import plugins
from perfsuite.matrix.case import Part
from perfsuite.matrix.metrics import checked_metrics, installed_metric
from perfsuite.matrix.validate import Key, adapter, problem, validate
from perfsuite.sdk.metric import Metric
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
        if not getattr(options, "warmup", True):
            plain["warmup"] = False  # which may be this kind's default
        own = options.own_metrics()
        for name in (metric.name for metric in own if installed_metric(metric.name)):
            raise problem(key, f"perfsuite measures {name!r} itself. Give yours another name.")
        of_its_kind = (m for m in self.implementation.metrics if m.name not in traits.lacks)
        return Part(
            *(self.name, self.kind, self.target, plain, table.NOT_IN_FINGERPRINT, traits),
            groups=declared_groups(table),
            metrics=(*of_its_kind, *own),
            streams=getattr(self.implementation, "streams", False),
            is_concurrent=getattr(self.implementation, "is_concurrent", traits.is_concurrent),
            member_key=getattr(self.implementation, "member_key", None),
            is_a_process=getattr(self.implementation, "is_a_process", False),
            has_varying_outputs=getattr(self.implementation, "has_varying_outputs", False),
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


def metrics_defined_in(written: Mapping[str, Any]) -> Iterator[Metric]:
    """Yield the metrics of a matrix's workloads, whatever is wrong with the rest of it."""
    tables = written.get("workloads")
    for name, table in tables.items() if isinstance(tables, dict) else ():
        with contextlib.suppress(MatrixError):  # It is reported when the matrix is expanded.
            if isinstance(table, dict):
                yield from define("workloads", name, table).part([], {}).metrics
