"""Finds the smallest set of changes that carries a regression, by taking them back in halves."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

_ENOUGH = 0.75  # of a set's effect, for a part of it to stand for the whole
_COUNTS = 0.2  # of the regression, for a part to be kept beside another


class OutOfTimeError(Exception):
    """There is no time for another measurement."""


class Narrowing(Generic[T]):
    """Needs about 1.5 log2(n) measurements for one cause among n changes.

    `effect_of` takes changes back, and gives the share of the regression that has gone away, or
    None if the rest does not run without them.
    """

    def __init__(self, effect_of: Callable[[Sequence[T]], float | None]) -> None:
        self._effect_of = effect_of
        self.is_smallest = True

    def narrow(self, changes: Sequence[T], effect: float = 1) -> list[T]:
        try:
            return self._narrow(changes, effect) if len(changes) > 1 else list(changes)
        except OutOfTimeError:
            self.is_smallest = False
            return list(changes)

    def _narrow(self, changes: Sequence[T], effect: float) -> list[T]:
        halves, effects = (changes[: len(changes) // 2], changes[len(changes) // 2 :]), []
        for half in halves:
            own = self._effect_of(half)
            if own is not None and own >= _ENOUGH * effect:
                return self.narrow(half, min(own, effect))
            effects.append(own)
        parts = [(h, own) for h, own in zip(halves, effects, strict=True) if (own or 0) >= _COUNTS]
        if None not in effects and sum(own or 0 for _, own in parts) >= _ENOUGH * effect:
            return [each for half, own in parts for each in self.narrow(half, own or 0)]
        return self._without_each(changes, effect)

    def _without_each(self, changes: Sequence[T], effect: float) -> list[T]:
        """Drop smaller parts, as the halves have parted changes that work only together."""
        kept, size = list(changes), len(changes) // 4 or 1
        try:
            while size and len(kept) > 2:
                for part in [kept[start : start + size] for start in range(0, len(kept), size)]:
                    rest = [each for each in kept if each not in part]
                    if rest and (self._effect_of(rest) or 0) >= _ENOUGH * effect:
                        kept = rest
                size //= 2
        except OutOfTimeError:
            self.is_smallest = False
        return kept
