"""Gathers the metrics that a matrix may name, from wherever they are measured."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any

from perfsuite.errors import suggest
from perfsuite.host.gpu import watch
from perfsuite.matrix.plugins import BASES, built_in, implementation, registered
from perfsuite.results.names import STATISTICS
from perfsuite.sdk import Metric, Probe
from perfsuite.sdk.engine import DEVICE_TIME
from perfsuite.sdk.workload import MODEL_SIZE
from perfsuite.worker import drivers, probes
from perfsuite.worker.drivers.batched import Calls
from perfsuite.worker.probes import memory

_PROBES = built_in(probes, Probe)  # type: ignore[type-abstract]
OF_DRIVERS = tuple(metric for kind in built_in(drivers, Calls) for metric in kind.metrics)
OF_A_CALL = (*OF_DRIVERS, *memory.METRICS, *(metric for kind in _PROBES for metric in kind.metrics))
OF_A_GPU = (*watch.METRICS, DEVICE_TIME)
# Any other metric is a plug-in's own.
COMMON = {metric.name: metric for metric in (*OF_A_CALL, *OF_A_GPU, MODEL_SIZE)}
_OF_THE_MATRIX: ContextVar[tuple[Metric, ...]] = ContextVar("metrics", default=())


def probe_targets() -> list[str]:
    """Name every probe. The built-in ones come last, so that they do not measure a plug-in's."""
    installed = [point.value for point in registered("probes").values()]
    return installed + [f"{kind.__module__}:{kind.__name__}" for kind in _PROBES]


def installed_metrics() -> Iterator[Metric]:
    """Yield every known metric, importing each plug-in only when it is reached."""
    yield from COMMON.values()
    for section in BASES:
        for kind in registered(section):
            with contextlib.suppress(ValueError):  # it is reported where it is used
                yield from implementation(section, kind).metrics


@contextlib.contextmanager
def declaring(metrics: Iterable[Metric]) -> Iterator[None]:
    """Let the keys that are validated within this name the metrics that their matrix defines."""
    token = _OF_THE_MATRIX.set(tuple(metrics))
    try:
        yield
    finally:
        _OF_THE_MATRIX.reset(token)


def find_metric(name: str) -> Metric | None:
    own = (metric for metric in _OF_THE_MATRIX.get() if metric.name == name)
    return next(own, None) or installed_metric(name)


@cache
def installed_metric(name: str) -> Metric | None:
    return next((metric for metric in installed_metrics() if metric.name == name), None)


@cache
def probe_metrics() -> tuple[Metric, ...]:
    """Return the metrics of all installed probes, as every probe reads every case."""
    kinds = (implementation("probes", kind) for kind in registered("probes"))
    return tuple(metric for kind in kinds for metric in checked_metrics(kind))


def checked_metrics(kind: Any) -> tuple[Metric, ...]:
    """Return the kind's metrics. Refuse a name that already has another unit or direction."""
    for metric in kind.metrics:
        first = installed_metric(metric.name) or metric
        if (first.unit, first.better) != (metric.unit, metric.better):
            raise ValueError(
                f"{kind.__name__} declares {metric.name!r} with another unit or direction "
                f"than it already has: {first.unit!r}, {first.better} is better."
            )
    return tuple(kind.metrics)


def gated_name(written: object, also: Iterable[str] = ()) -> str:
    """Read a gateable metric's name, or one of `also`, in any letter case and with `-` for `_`."""
    name = str(written).strip().lower().replace("-", "_")
    if name in also or ((metric := find_metric(name)) and metric.gate != "never"):
        return name
    raise ValueError(f"{written!r} is not known. {suggest(written, [*gated_names(), *also])}")


def gated_names() -> list[str]:
    return list(dict.fromkeys(each.name for each in installed_metrics() if each.gate != "never"))


def metric_of(figure: str) -> Metric:
    """Find the metric of a budget's key, which may end in a statistic, as latency_max does."""
    name, _, statistic = figure.rpartition("_")
    of_a_part = statistic in STATISTICS and COMMON.get(name)
    if (
        metric := of_a_part
        or find_metric(figure)
        or (statistic in STATISTICS and find_metric(name))
    ):
        return metric
    known = [*(each.name for each in installed_metrics()), *(f"latency_{s}" for s in STATISTICS)]
    raise ValueError(f"{figure!r} is not a known figure. {suggest(figure, known)}")
