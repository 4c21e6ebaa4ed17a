"""Which changes of a profile are more than noise, and each one's share of a slowdown."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from perfsuite.results.comparison import Cause
from perfsuite.verdict.node_changes import NodeChange

_MOST_CAUSES = 10
_SMALLEST_SHARE = 0.02
_CHANCE = 0.01
# A process has a speed of its own, which no number of calls averages out. Each launch must show
# this much growth, over the number of launches.
_BETWEEN_PROCESSES = 0.1


def rank_causes(
    launches: Sequence[Sequence[NodeChange]], *, slowdown: float, worsening: float
) -> list[Cause]:
    """Rank causes by size, removals last. `slowdown` is in seconds, and `worsening` a fraction.

    The shares never add up to more than 1. A profile that shows more than the timed runs did is
    scaled down.
    """
    by_key: dict[Hashable, list[NodeChange]] = defaultdict(list)
    for changes in launches:
        seen: Counter[Hashable] = Counter()
        for change in changes:
            by_key[change.key, seen[change.key]].append(change)
            seen[change.key] += 1
    always = [changes for changes in by_key.values() if len(changes) == len(launches)]
    grown = [_typical(changes) for changes in always if is_beyond_noise(changes, worsening)]
    whole = max(slowdown, sum(cause.delta for cause in grown))
    causes = [
        cause.model_copy(update={"share": cause.delta / whole})
        for cause in sorted(grown, key=lambda cause: -cause.delta)[:_MOST_CAUSES]
        if cause.delta / whole >= _SMALLEST_SHARE
    ]
    removed = [
        cause.model_copy(update={"share": 0.0})
        for cause in sorted(map(_typical, always), key=lambda cause: cause.delta)
        if cause.change == "removed" and -cause.delta / whole >= _SMALLEST_SHARE
    ]
    return causes + removed[:_MOST_CAUSES]


def more_telling(by_layer: list[Cause], by_kind: list[Cause]) -> list[Cause]:
    """Prefer causes by kind if much larger, as a slowdown is often a little in every layer."""
    one, all_alike = (causes[0].delta if causes else 0 for causes in (by_layer, by_kind))
    return by_kind if all_alike > 2 * one else by_layer


def is_beyond_noise(launches: Sequence[NodeChange], worsening: float) -> bool:
    """Say whether the node grew in every launch, and in more pairs than chance explains."""
    # A node that is nearly the whole call can grow by no more than the call did.
    least = min(_BETWEEN_PROCESSES / len(launches), worsening / 2)
    if any(each.cause.delta <= least * (each.cause.before or 0) for each in launches):
        return False
    if not all(each.cause.delta > each.blur or _has_doubled(each.cause) for each in launches):
        return False
    differences = [value for each in launches for value in each.differences]
    count, fell = len(differences), sum(value <= 0 for value in differences)
    return not fell or sum(math.comb(count, n) for n in range(fell + 1)) <= _CHANCE * 2**count


def _has_doubled(cause: Cause) -> bool:
    return cause.delta > (cause.before or 0)


def _typical(launches: Sequence[NodeChange]) -> Cause:
    return sorted((each.cause for each in launches), key=lambda c: c.delta)[
        (len(launches) - 1) // 2
    ]
