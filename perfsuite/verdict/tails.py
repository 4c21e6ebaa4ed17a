"""Percentiles of latency, of which a launch gives one figure like any other metric's."""

from collections.abc import Iterable, Mapping, Sequence

from perfsuite.results.comparison import Change
from perfsuite.results.names import TAILS
from perfsuite.results.records import nearest_rank


def percentile(name: str, seconds: Sequence[float]) -> float:
    return nearest_rank(sorted(seconds), int(name.rpartition("p")[2]))


def as_a_tail(name: str, change: Change, calls: int) -> Change:
    """`calls` are the fewest that a launch had.

    A tail is so noisy that an unchanged one often looks worse than the usual ceiling. So the
    ceiling rises to the interval's half width, or it would break the false-alarm rate.
    """
    if calls < TAILS[name]:
        unsupported = dict.fromkeys(("low", "high", "bound", "ceiling"))
        return change.model_copy(update={"verdict": "inconclusive", **unsupported})
    ceiling = change.ceiling and change.high and max(change.ceiling, change.high / change.ratio - 1)
    return change.model_copy(update={"ceiling": ceiling})


def lacking_calls(names: Iterable[str], calls: int) -> Mapping[str, str]:
    """A sentence for each tail that so few calls cannot support."""
    return {
        name: f"{name} needs {TAILS[name]} calls in a launch, and had {calls}"
        for name in names
        if calls < TAILS.get(name, 0)
    }
