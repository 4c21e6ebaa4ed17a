"""Change points over stored runs."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from perfsuite.base.units import more_is_better
from perfsuite.matrix.tables import Settings
from perfsuite.results.comparison import PackageChange
from perfsuite.results.history import Curve, History, HistoryChange
from perfsuite.results.series import Series
from perfsuite.verdict.change_points import ChangePoint, find_changes
from perfsuite.verdict.metric import Rules, Thresholds

_MOST_POINTS = 250


def history_of(
    all_series: Sequence[Series], commits: Sequence[str | None], threshold: float | None
) -> History:
    """Find the changes in each series. `threshold` replaces each case's last stored one."""
    defaults, changes, curves = Thresholds.of(Settings()), [], []
    for series in all_series:
        limits = defaults.as_stored_in(series.limits)
        limits = replace(limits, threshold=threshold or limits.threshold)
        rules = replace(Rules.stored(series.metric, series.rules), unit=series.unit)
        limit = rules.smallest_change(limits, median(series.values))
        points = find_changes(series.values, threshold=limit, series=len(all_series))
        changes += [_describe(series, point, commits) for point in points]
        if points or series.metric == "latency":
            curves.append(_curve(series))
    changes.sort(key=lambda change: (change.verdict != "regressed", -abs(math.log(change.ratio))))
    return History(runs=len(commits), changes=changes, curves=curves)


def _describe(series: Series, point: ChangePoint, commits: Sequence[str | None]) -> HistoryChange:
    since, index = series.runs[point.since], series.runs[point.index]
    before, after = (_versions(series.versions[at]) for at in (point.since, point.index))
    is_better = (point.ratio > 1) == more_is_better(series.unit, series.better)
    return HistoryChange(
        id=series.id,
        metric=series.metric,
        index=index,
        ratio=point.ratio,
        verdict="improved" if is_better else "regressed",
        kind="creep" if point.is_creep else "step",
        machine=series.machine,
        since=since,
        commits=[commits[since], commits[index]],
        packages=[
            PackageChange(name=name, base=before.get(name), head=after.get(name))
            for name in sorted({*before, *after})
            if before.get(name) != after.get(name)
        ],
    )


def _versions(text: bytes) -> dict[str, str]:
    found = json.loads(text)
    return (
        {name: str(version) for name, version in found.items()} if isinstance(found, dict) else {}
    )


def _curve(series: Series) -> Curve:
    step = math.ceil(len(series.values) / _MOST_POINTS)
    start = (len(series.values) - 1) % step  # so that the latest run is kept
    return Curve(
        id=series.id,
        metric=series.metric,
        unit=series.unit,
        machine=series.machine,
        runs=series.runs[start::step].tolist(),
        values=[float(f"{value:.5g}") for value in series.values[start::step]],
    )
