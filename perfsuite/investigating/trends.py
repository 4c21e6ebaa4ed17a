"""Turns stored comparisons into a trend for each case and metric."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, median

from perfsuite.base.units import more_is_better
from perfsuite.investigating.commit_order import order_commits
from perfsuite.results.history import Contribution, Merge, Trend
from perfsuite.results.merges import StoredCase, StoredComparison
from perfsuite.verdict.creep import FALSE_ALARM_RATE, Chain, Link, verdict_on
from perfsuite.verdict.waivers import cost_of

_MOST_POINTS, _MOST_NAMED = 200, 3
_CHART_TAIL = 0.025
_WIDEST = 10  # A margin of few trials can be too wide for a float.
_WORST_FIRST = ("creep", "unsure", "steady")
_SMALLEST_VARIANCE = 0.001**2  # of a trial, as in a comparison's own intervals

Key = tuple[str, str]  # a case's id and a metric


def trends_of(
    comparisons: Iterable[StoredComparison],
    wanted: Callable[[str], bool],
    folder: Path,
    threshold: float | None,
) -> tuple[list[Merge], list[Trend]]:
    """Give each case's trend in latency, and any other that creeps. `folder` is the repository."""
    pairs: list[tuple[str | None, str | None]] = []
    found: dict[Key, list[Link]] = defaultdict(list)
    untouched: dict[str, list[int]] = defaultdict(list)
    thresholds: dict[Key, dict[int, float]] = defaultdict(dict)
    for number, comparison in enumerate(comparisons):
        pairs.append((comparison.base.commit, comparison.head.commit))
        for case in (each for each in comparison.cases if wanted(each.id)):
            if case.verdict == "untouched":
                untouched[case.id].append(number)
            for metric, link, limit in _links(case, number):
                found[case.id, metric].append(link)
                thresholds[case.id, metric][number] = limit
    if not pairs:  # A history of runs alone needs nothing from git.
        return [], []
    merges, spans = order_commits(pairs, folder)
    releases = {position for position, each in enumerate(merges) if each.release}
    trends = []
    for (case_id, metric), own in found.items():
        # An untouched case has not changed. Of two comparisons of one pair, the later counts.
        still = [Link(number, number, 0, 0, 1) for number in untouched[case_id]]
        links = {
            spans[each.base]: each
            for each in sorted([*_with_variances(own), *still], key=lambda e: e.base)
        }
        placed = [
            e._replace(base=base, head=head) for (base, head), e in links.items() if base < head
        ]
        if placed:
            limits = thresholds[case_id, metric]
            limit = threshold or limits[max(limits, key=lambda number: spans[number][1])]
            # A release also ends the creep of a case that has been removed since.
            chain = Chain.of(placed, releases, max(releases | {each.head for each in placed}))
            trends.append(_trend((case_id, metric), chain, limit, FALSE_ALARM_RATE / len(found)))
    shown = [each for each in trends if each.metric == "latency" or each.verdict == "creep"]
    known = {each.id for each in shown}
    shown += {each.id: each for each in trends if each.id not in known}.values()
    return merges, sorted(shown, key=lambda e: (_WORST_FIRST.index(e.verdict), -e.ratio))


def _links(case: StoredCase, number: int) -> Iterator[tuple[str, Link, float]]:
    """Yield each metric's link and threshold. For now, its positions are the file's number."""
    waivers = {cost_of(each.metric): each.reason for each in case.accepted}
    for metric, change in case.metrics.items():
        is_a_twin = cost_of(metric) != metric and cost_of(metric) in case.metrics
        if change.difference is not None or is_a_twin or change.ratio <= 0:
            continue
        logs, variance = change.log_ratios or [], math.nan
        if len(logs) > 1:
            mean = fmean(logs)
            scatter = sum((each - mean) ** 2 for each in logs) / (len(logs) - 1)
            variance = max(_SMALLEST_VARIANCE, scatter) / len(logs)
        worsening = math.log(change.ratio) * (
            -1 if more_is_better(change.unit, change.better) else 1
        )
        link = Link(
            number, number, worsening, variance, max(1, len(logs) - 1), waivers.get(cost_of(metric))
        )
        yield metric, link, change.threshold or 0


def _with_variances(links: Sequence[Link]) -> list[Link]:
    """A ratio without trials of its own is taken to scatter as all do among themselves."""
    if not any(math.isnan(each.variance) for each in links):
        return list(links)
    typical = median(each.worsening for each in links)
    scatter = sum((each.worsening - typical) ** 2 for each in links) / max(1, len(links) - 1)
    usual = max(_SMALLEST_VARIANCE, scatter)
    return [each._replace(variance=usual) if math.isnan(each.variance) else each for each in links]


def _trend(key: Key, chain: Chain, threshold: float, tail: float) -> Trend:
    latest = chain.points[-1]
    total, margin = latest.net, latest.net.margin(tail)
    counted = [
        e for e in chain.steps if e.base >= latest.since and not e.waiver and e.worsening > 0
    ]
    largest = sorted(counted, key=lambda each: -each.worsening)[:_MOST_NAMED]
    waivers = [(each.head, each.waiver) for each in chain.steps if each.waiver]
    marked = {*(position for position, _ in waivers), *(each.head for each in largest)}
    stride = math.ceil(len(chain.points) / _MOST_POINTS)
    points = [
        each
        for number, each in enumerate(chain.points)
        if number % stride == 0 or each.position in marked or each.position == latest.position
    ]
    return Trend(
        id=key[0],
        metric=key[1],
        verdict=verdict_on(total, threshold, tail),
        since=latest.since,
        ratio=math.exp(total.worsening),
        low=math.exp(total.worsening - min(margin, _WIDEST)),
        high=math.exp(total.worsening + min(margin, _WIDEST)),
        threshold=threshold,
        gaps=total.gaps,
        largest=[Contribution(merge=each.head, ratio=math.exp(each.worsening)) for each in largest],
        merges=[each.position for each in points],
        changes=[round(each.level, 4) for each in points],
        margins=[round(each.net.margin(_CHART_TAIL), 4) for each in points],
        waivers=waivers,
    )
