"""Turns a race into its records: each candidate's figures, and its case against the reference."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from perfsuite.base.units import BYTES, RATE, SECONDS, more_is_better
from perfsuite.investigating.ranking.race import Entrant, Race
from perfsuite.matrix.block_text import block_text
from perfsuite.report.terminal import STREAM_TITLES
from perfsuite.results.comparison import CaseComparison, Verdict
from perfsuite.results.names import SCORE
from perfsuite.results.ranking import Candidate, RankedJob, Standing
from perfsuite.results.records import CaseResult, MetricSamples
from perfsuite.verdict import agreement
from perfsuite.verdict.budgets import figure_of
from perfsuite.verdict.racing import is_unbeaten

_QUALITIES = (SCORE, "cosine", "top1", "kl", "psnr", "max_abs_error")  # the most telling first
_UNTIMED: Mapping[Standing | None, Verdict] = {"wrong": "wrong", "skipped": "skipped"}
_UNFINISHED = "the run ended before its race did"


def cases_of(race: Race) -> Iterator[CaseComparison]:
    """Yield every candidate but the reference, which is the base of each."""
    for each in race.entrants[1:]:
        if each.outcome is None:
            verdict, reason = _UNTIMED.get(each.out_as, "error"), each.reason or _UNFINISHED
            identity = each.case.identity()
            yield CaseComparison(**identity, verdict=verdict, reason=reason, head=each.checked)
        elif each.outcome.metrics:
            # A heat is meant to end undecided, so the gate's advice does not apply.
            yield each.outcome.model_copy(update={"reason": each.reason})
        else:
            yield each.outcome


def ranked_job(race: Race) -> RankedJob:
    metric = race.contest.metric
    timed = [each.timed for each in race.entrants if each.timed]
    measured = {name: samples for result in timed for name, samples in result.metrics.items()}
    unit = measured[metric].unit if metric in measured else SECONDS
    time = metric if unit in (SECONDS, RATE) else "latency"
    memory = metric if unit == BYTES else _memory_of(race, timed)
    qualities = {each: _qualities(each.checked) for each in race.entrants}
    quality = next((k for k in _QUALITIES if any(k in each for each in qualities.values())), None)
    columns = [k for k in (metric, *STREAM_TITLES, "latency", memory) if k in measured]
    figures = {
        each: _figures(race, each, columns)
        | {k: n for k, n in qualities[each].items() if k == quality}
        for each in race.entrants
    }
    unbeaten = _unbeaten(race, figures, [time, memory, *filter(None, [quality])], measured)
    candidates = [
        _candidate(race, each, figures[each], each in unbeaten)
        for each in dict.fromkeys([*race.winners, *sorted(race.entrants, key=race.worsening_of)])
    ]
    return RankedJob(
        name=race.contest.name,
        metric=metric,
        time=time,
        memory=memory,
        quality=quality,
        units={name: measured[name].unit for name in columns} | ({quality: ""} if quality else {}),
        candidates=sorted(candidates, key=lambda each: get_args(Standing).index(each.standing)),
        are_outputs_checked=race.are_outputs_checked,
        block=block_text(race.winners[0].case) if race.winners else None,
    )


def _candidate(
    race: Race, entrant: Entrant, figures: dict[str, float], unbeaten: bool
) -> Candidate:
    standing = entrant.out_as or ("winner" if entrant in race.winners else "behind")
    is_open = standing == "behind" and not race.winners
    results = filter(None, [entrant.checked, entrant.timed])
    ratio, interval = 1.0 if entrant is race.reference and entrant.timed else None, None
    if change := race.change_of(entrant):
        power = -1 if more_is_better(change.unit, change.better) else 1
        ratio = change.ratio**power
        interval = change.low and change.high and sorted([change.low**power, change.high**power])
    return Candidate(
        id=entrant.case.id,
        engine=entrant.case.engine.name,
        name=race.contest.name_of(entrant.case),
        standing="error" if is_open else standing,
        reason=_UNFINISHED if is_open else entrant.reason,
        notes=list(dict.fromkeys(note for each in results for note in each.notes)),
        figures=figures,
        ratio=ratio,
        interval=(interval[0], interval[1]) if interval else None,
        is_unbeaten=unbeaten,
    )


def _figures(race: Race, entrant: Entrant, names: Sequence[str]) -> dict[str, float]:
    """Give the ranked figure by its ratio, as the machine's speed drifts from pair to pair."""
    own, metric = entrant.timed.metrics if entrant.timed else {}, race.contest.metric
    figures = {name: figure_of(own, name) for name in names}
    change, reference = race.change_of(entrant), race.reference.timed
    if change and change.difference is None and reference:
        figures[metric] = (figure_of(reference.metrics, metric) or 0) * change.ratio or None
    return {name: figure for name, figure in figures.items() if figure is not None}


def _memory_of(race: Race, timed: Sequence[CaseResult]) -> str:
    """Prefer a memory figure that all the engines gate, which says more than a process's size."""
    own = (each for each in race.reference.case.engine.metrics if each.gate == "default")
    shared = (m.name for m in own if m.unit == BYTES and all(m.name in e.metrics for e in timed))
    return next(shared, "peak_rss")


def _qualities(checked: CaseResult | None) -> dict[str, float]:
    if checked is None:
        return {}
    found = {name: checked.figure(name) for name in checked.metrics}
    found[SCORE] = checked.details.get(SCORE)
    # Further digits show only the order in which sums were taken.
    return {name: float(f"{each:.5g}") for name, each in found.items() if each is not None}


def _unbeaten(
    race: Race,
    figures: Mapping[Entrant, Mapping[str, float]],
    names: Sequence[str],
    measured: Mapping[str, MetricSamples],
) -> set[Entrant]:
    """Find those that nothing beats. `names` are of the time, the memory and any quality."""
    settings = race.reference.case.settings

    def cost(name: str, figure: float | None) -> float:
        metric = measured.get(name) or agreement.METRICS.get(name)
        unit, better = (metric.unit, metric.better) if metric else ("", settings.tolerance.better)
        return math.inf if figure is None else -figure if more_is_better(unit, better) else figure

    costs = {
        each: [cost(name, found.get(name)) for name in names]
        for each, found in figures.items()
        if names[0] in found and each.out_as != "wrong"
    }
    thresholds = [0 if name in _QUALITIES else settings.threshold for name in names]
    return {each for each in costs if is_unbeaten(costs[each], costs.values(), thresholds)}
