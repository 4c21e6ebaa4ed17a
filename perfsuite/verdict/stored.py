"""A case's verdict, where its sides were not measured together."""

from collections.abc import Collection, Iterator
from statistics import median

from perfsuite.base.units import conversion
from perfsuite.results.comparison import CaseComparison, Change
from perfsuite.results.migrate import comparable_names, stored_gate
from perfsuite.results.records import CaseResult, MetricSamples, summarise
from perfsuite.verdict.cases import by_changes, conclude, without_both
from perfsuite.verdict.judge import ErrorBudget
from perfsuite.verdict.metric import (
    Rules,
    Thresholds,
    is_too_rare_to_judge,
    judge_metric,
    lacking_calls,
    with_explanations,
)
from perfsuite.verdict.waivers import Waivers, excuse_changes

# Of scores and counts, which are no cost and have no known direction.
_NO_COST = ("", "%", "1", "db", "count", "ratio", "score")


def in_base_units(result: CaseResult) -> CaseResult:
    metrics = dict(result.metrics)
    for name, metric in result.metrics.items():
        if (found := conversion(metric.unit)) and found[0] != metric.unit:
            unit, scale = found
            samples = [[value * scale for value in each] for each in metric.samples]
            scaled = {"unit": unit, "samples": samples, "summary": summarise(samples)}
            floor = metric.floor and metric.floor * scale
            metrics[name] = metric.model_copy(update={**scaled, "floor": floor})
    return result.model_copy(update={"metrics": metrics})


def gated_metrics(base: CaseResult, requested: Collection[str]) -> list[str]:
    """Name what the base has measured, as stored results may come from another tool."""
    return [
        name
        for name, metric in base.metrics.items()
        if (gate := stored_gate(name, metric.unit, metric.gate))
        and (gate == "default" or (gate == "request" and name in requested))
        and _launch_figures(metric, metric.floor)
    ]


def scores(result: CaseResult) -> list[str]:
    """List another tool's metrics that are not judged, each with its unit."""
    return [
        f"{name} ({unit or 'no unit'})" for name, unit in _unconverted(result) if _is_score(unit)
    ]


def compare_stored(
    base: CaseResult | None,
    head: CaseResult | None,
    *,
    gate: Collection[str],
    limits: tuple[Thresholds, Thresholds],
    budget: ErrorBudget,
    waivers: Waivers = (),
) -> CaseComparison:
    """Judge one case from its stored results. `limits` are the base's and HEAD's."""
    if outcome := without_both(base, head):
        return conclude(base, head, *outcome, waivers=waivers)
    assert base is not None
    assert head is not None
    known = base.fingerprint and head.fingerprint and base.params == head.params
    if known and base.fingerprint != head.fingerprint:
        why = (
            "its inputs or options differ between the runs, so they may have done different jobs. "
            "Compare the two commits instead"
        )
        return conclude(base, head, "error", why, waivers=waivers)
    figures = {name: _figures(base, head, name) for name in gate}
    rules = {n: Rules.stored(n, base.metrics[n]) for n in gate}
    lost = [
        f"{n} ({rules[n].unit})" for n in gate if not (figures[n][1] or rules[n].may_be_unknown)
    ]
    figures = {name: both for name, both in figures.items() if both[1]}
    # HEAD's rules hold, and the base's own show what HEAD has loosened.
    new_rules = {name: rules[name].as_stored_in(head.metrics.get(name)) for name in figures}
    old_rules = {name: new_rules[name].as_stored_in(base.metrics[name]) for name in figures}
    calls = min(map(_fewest_calls, (base, head)))
    launches = max((min(map(len, both)) for both in figures.values()), default=0)
    bases = {k: median(found) for k, m in base.metrics.items() if (found := _launch_figures(m, 1))}

    def judged(rules: dict[str, Rules], limits: Thresholds) -> dict[str, Change]:
        found = {k: judge_metric(rules[k], *v, limits, budget, calls) for k, v in figures.items()}
        kept = {
            name: change
            for name, change in found.items()
            if not is_too_rare_to_judge(rules[name], change, min(map(len, figures[name])), launches)
        }
        return with_explanations(kept, rules, {k: v for k, v in bases.items() if v or k in kept})

    by_old_limits, changes = map(judged, (old_rules, new_rules), limits)
    if problem := _unknown_units(base, head) or (
        lost and f"HEAD did not measure {', '.join(lost)}"
    ):
        return conclude(base, head, "error", problem, waivers=waivers, metrics=changes)
    if not changes:
        return conclude(base, head, "error", "no metric can be compared", waivers=waivers)
    launches = min(len(side) for name in changes for side in figures[name])
    old, new = map(vars, limits)
    loosened = [key for key in old if new[key] > old[key]] + [
        f"the {key} of {name}"
        for name in figures
        for key in ("threshold", "floor")
        if getattr(new_rules[name], key) > getattr(old_rules[name], key)
    ]
    return conclude(
        base,
        head,
        *by_changes(changes, waivers, launches, ended="the stored launches ran out"),
        waivers=waivers,
        accepted=excuse_changes(changes, by_old_limits, loosened) if loosened else (),
        metrics=changes,
        launches=launches,
        calls=min(map(_calls, (base, head))) or None,
        notes=[
            *(f"HEAD's matrix has loosened {key}" for key in loosened),
            *lacking_calls(new_rules, calls).values(),
        ],
    )


def _figures(base: CaseResult, head: CaseResult, name: str) -> tuple[list[float], list[float]]:
    of_base, of_head = comparable_names(name, base.metrics, head.metrics)
    before, after = base.metrics[of_base], head.metrics.get(of_head)
    if after is None or after.unit != before.unit:
        return _launch_figures(before, before.floor), []
    floor = before.floor or after.floor
    return _launch_figures(before, floor), _launch_figures(after, floor)


def _calls(result: CaseResult) -> int:
    """Count the timed calls, or return 0 where the results do not tell."""
    batches, latency = result.details.get("calls_per_sample"), result.metrics.get("latency")
    if not (latency and isinstance(batches, list) and all(type(n) is int for n in batches)):
        return 0
    if result.details.get("samples_are_calls"):
        return sum(map(len, latency.samples))
    return sum(n * len(launch) for n, launch in zip(batches, latency.samples, strict=False))


def _fewest_calls(result: CaseResult) -> int:
    latency = result.metrics.get("latency")
    return min(map(len, latency.samples), default=0) if latency else 0


def _unknown_units(*sides: CaseResult) -> str | None:
    unknown = {
        f"{name} is in {unit!r}": None
        for side in sides
        for name, unit in _unconverted(side)
        if not _is_score(unit)
    }
    if not unknown:
        return None
    return f"{', '.join(unknown)}, which is no known unit of time, memory, rate or energy"


def _unconverted(result: CaseResult) -> Iterator[tuple[str, str]]:
    for name, metric in result.metrics.items():
        if not (conversion(metric.unit) or stored_gate(name, metric.unit, metric.gate)):
            yield name, metric.unit


def _is_score(unit: str) -> bool:
    return unit.strip().lower() in _NO_COST


def _launch_figures(metric: MetricSamples, floor: float | None) -> list[float]:
    """Give each launch's median. Without a floor, a zero means unmeasured and is left out."""
    figures = (median(launch) for launch in metric.samples if launch)
    return [figure for figure in figures if figure > 0 or floor]
