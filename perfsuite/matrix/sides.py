"""What one side of a comparison runs: the common job, on what its own matrix puts under test."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from perfsuite.masking import MASK
from perfsuite.matrix.case import Case, Part
from perfsuite.matrix.tables import Defaults
from perfsuite.results.comparison import Difference
from perfsuite.sdk.options import JOB, LIMIT

_UNSIZED_AXIS = 1


def as_shipped(own: Case, job: Case) -> Case:
    """Give `own` the job's and the limits' keys from `job`, except a param that only one has."""
    apart = own.params.keys() ^ job.params.keys()
    workload = _mixed(own.workload, job.workload, apart)
    engine = _mixed(own.engine, job.engine, ())
    return replace(job, id=own.id, params=own.params, workload=workload, engine=engine)


def is_same_job(base: Case, head: Case, unset: Mapping[str, Any] | None) -> bool:
    """Say whether params that only one side has change nothing. `unset` has factory defaults."""

    def effect(case: Case, name: str) -> object:
        options = case.workload.options
        if "params" not in case.workload.groups:
            return options.get(name)
        sizes = options.get("params", {})
        if name in _axis_names(base.workload) | _axis_names(head.workload):
            shapes = {
                key: spec.get("shape") or () for key, spec in options.get("inputs", {}).items()
            }
            return {key: [sizes.get(axis, axis) for axis in shape] for key, shape in shapes.items()}
        return sizes.get(name, _UNSIZED_AXIS if unset is None else unset.get(name))

    apart = base.params.keys() ^ head.params.keys()
    return all(effect(base, name) == effect(head, name) for name in apart)


def differences(base: Case, head: Case, defaults: tuple[Defaults, Defaults]) -> list[Difference]:
    before, after = (dict(_keys(*each)) for each in zip((base, head), defaults, strict=True))
    return [
        _difference(key, before.get(key), after.get(key))
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def _difference(key: str, base: Any, head: Any) -> Difference:
    """Record a difference. A variable's or a header's value is masked, as it may be secret."""
    if key.split(".")[1:2] in (["env"], ["headers"]):
        base, head = (None if value is None else MASK for value in (base, head))
    return Difference(key=key, base=base, head=head)


def _keys(case: Case, defaults: Defaults) -> Iterator[tuple[str, Any]]:
    yield from (("build", defaults.build), ("pythonpath", defaults.pythonpath or None))
    for section, part in (("workload", case.workload), ("engine", case.engine)):
        yield section, part.name
        yield from _flattened(section, {"kind": part.kind, **part.options})


def _flattened(prefix: str, table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(f"{prefix}.{key}", value)
        else:
            yield f"{prefix}.{key}", value


def _mixed(own: Part, job: Part, apart: Collection[str]) -> Part:
    if own.kind != job.kind:
        return own
    # A plug-in's key that declares no group stays with its side, where a change of it shows.
    common = {key for key, group in job.groups.items() if group in (JOB, LIMIT)}
    if "params" not in job.groups:
        common -= set(apart)
    mine, theirs = (part.options.get("params", {}) for part in (own, job))
    if (_axis_names(own) | _axis_names(job)) & {*apart, *(mine.keys() ^ theirs.keys())}:
        common.discard("inputs")
    options = {key: value for key, value in own.options.items() if key not in common}
    options |= {key: value for key, value in job.options.items() if key in common}
    if "params" in common:
        options.pop("params", None)
        if mine:
            options["params"] = {k: v if k in apart else theirs.get(k, v) for k, v in mine.items()}
    return replace(own, options=options)


def _axis_names(part: Part) -> set[str]:
    shapes = (spec.get("shape") or () for spec in part.options.get("inputs", {}).values())
    return {axis for shape in shapes for axis in shape if isinstance(axis, str)}
