"""How a comparison stands while it runs, for a front that shows that as it changes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class OpenCase:
    """The estimate so far for the metric that looks worst. Ratios are HEAD over the base."""

    id: str
    trials: int
    metric: str | None = None  # None until it has been launched
    ratio: float = 1
    interval: tuple[float, float] | None = None
    threshold: float = 0


@dataclass(frozen=True)
class Progress:
    cases: int
    open: Sequence[OpenCase]  # Those that look worst come first.
    seconds_left: float | None


Watcher = Callable[[Progress], object]
WATCHER: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Have `watcher` called between trials, in place of a line for each round."""
    before = WATCHER.set(watcher)
    try:
        yield
    finally:
        WATCHER.reset(before)
