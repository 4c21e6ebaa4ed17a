"""Which cases compete with one another, and by which metric."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from perfsuite.errors import CaseError, UsageError, suggest
from perfsuite.matrix.case import Case
from perfsuite.results.names import CAPACITY, with_values


@dataclass(frozen=True)
class Contest:
    """The selected cases that do one job. All are timed against the first one's reference."""

    name: str
    cases: Sequence[Case]
    metric: str
    batch_params: frozenset[str]  # that compete too

    @cached_property
    def reference(self) -> Case:
        first = self.cases[0].as_reference
        return next((case for case in self.cases if case.id == first.id), first)

    def name_of(self, case: Case) -> str:
        sizes = {name: size for name, size in case.params.items() if name in self.batch_params}
        return with_values(case.configuration, sizes)


def contests(cases: Sequence[Case], by: str | None) -> list[Contest]:
    """Group the cases. A job whose only case is its own reference has nothing to rank."""
    by = by and _known_metric(cases, by)
    groups: dict[tuple[str, ...], list[Case]] = defaultdict(list)
    for case in cases:
        job, load = _job_params(case, by), case.settings.load
        name = with_values(case.workload.name, {**job, **(load.given() if load else {})})
        groups[name, json.dumps(job, sort_keys=True), case.as_reference.configuration].append(case)
    found = [
        Contest(name, each, by or _first_gated(each), _batch_params(each[0], by))
        for (name, *_), each in groups.items()
        if len(each) > 1 or not each[0].is_reference
    ]
    if not found:
        raise CaseError(
            "every selected case is its own reference. Give its block a second engine, or `vary`."
        )
    return found


def _known_metric(cases: Sequence[Case], written: str) -> str:
    name = written.strip().lower().replace("-", "_")
    known = {k: None for case in cases for k, each in case.metrics.items() if each.gate != "never"}
    if name not in known:
        raise UsageError(
            f"--by: no selected case can be ranked by {written!r}. {suggest(name, known)}"
        )
    return name


def _first_gated(cases: Sequence[Case]) -> str:
    reference = cases[0].as_reference
    gated = sorted(cases[0].gated, key=lambda name: name != CAPACITY)
    shared = (name for name in gated if all(name in each.metrics for each in (reference, *cases)))
    return next(shared, "latency")


def _batch_params(case: Case, by: str | None) -> frozenset[str]:
    items = case.workload.options.get("items")
    names = (name for name in case.params if "batch" in name.lower() or name == items)
    return frozenset(names if by == "throughput" else ())


def _job_params(case: Case, by: str | None) -> Mapping[str, Any]:
    batch = _batch_params(case, by)
    return {name: value for name, value in case.params.items() if name not in batch}
