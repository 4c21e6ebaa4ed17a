"""Budgets: absolute limits on a case's figures."""

from collections.abc import Mapping

from perfsuite.base.units import BYTES, format_quantity, more_is_better
from perfsuite.results.records import MetricSamples
from perfsuite.verdict.metric import Rules


def figure_of(metrics: Mapping[str, MetricSamples], figure: str) -> float | None:
    """Give a metric, or one statistic of it. A peak is over its budget if any launch is."""
    (name, _, statistic), own = figure.rpartition("_"), metrics.get(figure)
    # A percentile is held over the calls of all launches, as one launch may have too few.
    if own and not (name in metrics and Rules.stored(figure, own).fewest_calls):
        return own.statistic("max" if own.unit == BYTES else "median")
    return metrics[name].statistic(statistic) if name in metrics else None


def broken_budgets(
    metrics: Mapping[str, MetricSamples],
    budget: Mapping[str, float],
    fewest_calls: Mapping[str, int] | None = None,
) -> list[str]:
    """Give a sentence for each budget that is broken, or whose figure was not measured.

    A figure in `fewest_calls` counts as measured only if all the launches had so many calls.
    """
    broken = []
    calls = sum(map(len, metrics["latency"].samples)) if "latency" in metrics else 0
    for figure, limit in budget.items():
        if (value := figure_of(metrics, figure)) is None:
            broken.append(f"{figure} has a budget but was not measured")
            continue
        metric = metrics.get(figure) or metrics[figure.rpartition("_")[0]]
        if value < limit if more_is_better(metric.unit, metric.better) else value > limit:
            side = "under" if value < limit else "over"
            seen, allowed = (format_quantity(n, metric.unit, digits=4) for n in (value, limit))
            broken.append(f"{figure} is {seen}, {side} its budget of {allowed}")
        elif calls < (needed := (fewest_calls or {}).get(figure, 0)):
            broken.append(
                f"{figure} has a budget and needs {needed} calls, but had {calls}. "
                "Raise `compare_time` or `min_samples`"
            )
    return broken
