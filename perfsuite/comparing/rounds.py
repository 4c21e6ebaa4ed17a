"""Which of the open cases get a trial next."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

_SUSPECT = 0.5  # of its threshold: it looks more like a regression than like none


class Open(Protocol):
    @property
    def has_outcome(self) -> bool: ...
    @property
    def suspicion(self) -> float: ...
    @property
    def seconds_to_go(self) -> float: ...


Case = TypeVar("Case", bound=Open)


def next_round(waiting: Sequence[Case], seconds_left: float) -> list[Case]:
    """The most suspect first, then the cheapest.

    Shared out evenly, a short budget would decide nothing. So it goes to as many as it can finish.
    """
    if new := [each for each in waiting if not each.has_outcome]:
        return new
    needs = {each: each.seconds_to_go for each in waiting}
    ordered = sorted(waiting, key=lambda each: (-max(each.suspicion, _SUSPECT), needs[each]))
    if not seconds_left:
        return ordered  # to be concluded
    chosen = []
    for each in ordered:
        if needs[each] <= seconds_left:
            chosen.append(each)
            seconds_left -= needs[each]
    return chosen or ordered[:1]


def progress(number: int, waiting: Sequence[Open], cases: int, seconds_left: float) -> str:
    text = f"round {number}: {len(waiting)} of {cases} cases open"
    if not all(each.has_outcome for each in waiting):
        return text
    seconds = min(seconds_left, sum(each.seconds_to_go for each in waiting))
    left = f"{seconds / 60:.0f} min" if seconds >= 100 else f"{max(1, seconds):.0f} s"
    return f"{text}, about {left} left"
