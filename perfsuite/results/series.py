"""Reads one figure for each run, case and metric from many results files.

It decodes only what it needs, as samples are most of a file and validating them all is slow.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

import msgspec

from perfsuite.base.log import log
from perfsuite.base.units import conversion
from perfsuite.errors import ResultsError
from perfsuite.results.migrate import as_first_meant, journal_of, stored_gate
from perfsuite.results.names import MODEL_SIZE
from perfsuite.results.read import MAX_BYTES, read_run
from perfsuite.results.records import FORMAT, Gate

# Hosted runners get a new name each time. A host with fewer runs is pooled with its like.
_FEWEST_RUNS_OF_A_HOST = 3
_HARDWARE = ("cpu", "cores", "architecture", "gpus")
_NOTHING = msgspec.Raw(b"{}")


class _Summary(msgspec.Struct, gc=False):
    median: float | None = None


class _Metric(msgspec.Struct, gc=False):
    unit: str
    samples: msgspec.Raw
    summary: _Summary | None = None
    better: str | None = None
    gate: Gate | None = None
    floor: float | None = None
    threshold: float | None = None
    least_change: float | None = None
    compared_by: str | None = None


class _Case(msgspec.Struct, gc=False):
    id: str
    status: str
    metrics: dict[str, _Metric] = {}
    fingerprint: str | None = None
    threshold: float | None = None
    memory_floor: float | None = None
    versions: msgspec.Raw = _NOTHING
    machine: dict[str, Any] | None = None


class _Run(msgspec.Struct, gc=False):
    format: int
    cases: list[_Case]
    commit: str | None = None
    machine: dict[str, Any] = {}


@dataclass
class Series:
    id: str
    metric: str
    unit: str
    machine: str
    # These are as the case and the metric were last stored.
    limits: object = None
    rules: object = None
    better: str | None = None
    runs: "array[int]" = field(default_factory=lambda: array("i"))  # positions among the files
    values: "array[float]" = field(default_factory=lambda: array("d"))
    versions: list[bytes] = field(default_factory=list)  # JSON; equal ones are one object


_conversion = cache(conversion)
_decode_run = msgspec.json.Decoder(_Run).decode
_decode_samples = msgspec.json.Decoder(list[list[float]]).decode


def read_series(
    paths: Sequence[Path], wanted: Callable[[str], bool]
) -> tuple[list[Series], list[str | None]]:
    """Give the series, and each file's commit. An edited case starts a new series."""
    found: dict[tuple[Any, ...], Series] = {}
    commits: list[str | None] = []
    hosts: Counter[tuple[str, str]] = Counter()
    interned: dict[bytes, bytes] = {}
    unknown: set[str] = set()
    for position, path in enumerate(paths):
        run = _read(path)
        commits.append(run.commit if run else None)
        if run is None:
            continue
        here, seen = _describe(run.machine), set()
        for case in run.cases:
            if case.status not in ("ok", "failed") or not wanted(case.id):
                continue
            machine = _describe(case.machine) if case.machine else here
            versions = interned.setdefault(text := bytes(case.versions), text)
            seen.add(machine)
            limits = SimpleNamespace(threshold=case.threshold, memory_floor=case.memory_floor)
            for name, unit, better, value in _figures(case, unknown):
                # A metric that has changed its meaning starts a new series.
                meaning = as_first_meant(name, case.metrics)
                key = (case.id, case.fingerprint, name, meaning, unit, *machine)
                series = found.get(key) or found.setdefault(key, Series(case.id, name, unit, ""))
                series.limits, series.rules, series.better = limits, case.metrics[name], better
                case.metrics[name].samples = _NOTHING  # They would keep their whole file in memory.
                series.runs.append(position)
                series.values.append(value)
                series.versions.append(versions)
        hosts.update(seen)
    if unknown:
        log.warning("not followed, as their units are not known: %s", ", ".join(sorted(unknown)))
    return _pool_passing_hosts(found, hosts), commits


def _read(path: Path) -> _Run | None:
    try:
        if (
            path.stat().st_size <= MAX_BYTES
            and not journal_of(path).exists()
            and (run := _decode_run(path.read_bytes())).format == FORMAT
        ):
            return run
    except (OSError, ValueError, msgspec.DecodeError):
        pass  # the full reader takes other encodings, and words the error
    try:
        return _decode_run(read_run(path).model_dump_json())
    except ResultsError as error:
        log.warning("%s; it was passed over", error)
        return None


def _figures(case: _Case, unknown: set[str]) -> Iterator[tuple[str, str, str | None, float]]:
    for name, metric in case.metrics.items():
        unit, scale = _conversion(metric.unit) or (metric.unit, 1)
        if (gate := stored_gate(name, unit, metric.gate)) is None:
            unknown.add(f"{name} ({metric.unit or 'no unit'})")
        if gate != "default" and name != MODEL_SIZE:
            continue
        value = metric.summary.median if metric.summary else None
        if value is None:
            try:
                samples = [each for launch in _decode_samples(metric.samples) for each in launch]
            except msgspec.DecodeError:
                continue
            value = median(samples) if samples else 0
        if (value := max(value, metric.floor or 0)) > 0:
            yield name, unit, metric.better, value * scale


def _describe(machine: dict[str, Any]) -> tuple[str, str]:
    hardware = ", ".join(f"{key} {machine[key]}" for key in _HARDWARE if key in machine)
    return str(machine.get("host", "")), hardware


def _pool_passing_hosts(
    found: dict[tuple[Any, ...], Series], hosts: Counter[tuple[str, str]]
) -> list[Series]:
    groups: dict[tuple[Any, ...], list[Series]] = {}
    for (*job, host, hardware), series in found.items():
        lasting = hosts[host, hardware] >= _FEWEST_RUNS_OF_A_HOST
        series.machine = host if lasting and host else hardware
        groups.setdefault((*job, series.machine, hardware), []).append(series)
    for first, *others in groups.values():
        if others:
            parts = [first, *others]
            points = sorted(
                p for s in parts for p in zip(s.runs, s.values, s.versions, strict=True)
            )
            runs, values, versions = zip(*points, strict=True)
            first.runs, first.values = array("i", runs), array("d", values)
            first.versions = list(versions)
    return [group[0] for group in groups.values()]
