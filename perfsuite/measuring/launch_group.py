"""One launch of each side, loaded together."""

import contextlib
import os
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import psutil

from perfsuite.comparing.turns import Goal, Turns
from perfsuite.errors import CaseError
from perfsuite.measuring.launch import Launch
from perfsuite.measuring.measure import Readings, load_lock
from perfsuite.measuring.tree_memory import available_memory
from perfsuite.verdict.pairs import LaunchRatio, Turn, launch_ratio

_MEMORY_MARGIN = 1.25
_LONGEST_SAMPLING = 2  # times what the launch cost to start, after which a new one teaches more


class DoesNotFitError(Exception):
    """There is no room for a second copy."""


@contextmanager
def blaming(readings: Readings) -> Iterator[None]:
    """Record a failure against the side that had it."""
    try:
        yield
    except CaseError as error:
        readings.error = error
        raise


class SideBySide:
    def __init__(self, base: Readings, head: Readings, chance: random.Random) -> None:
        self._sides = (base, head)
        self._chance = chance
        self._case = head.subject.case
        self._lock = head.subject.host.locks(base.subject.placement, head.subject.placement)
        self._launches: dict[Readings, Launch] = {}
        self._pinned = False

    def run(self, precision: float, inspect: Callable[[Launch], None] | None) -> LaunchRatio:
        """`inspect` gets each side after its second call and after its last."""
        base, head = self._sides
        settings = self._case.settings
        if not self._case.warms_up:
            settings = replace(settings, max_warmup=0)
        with ExitStack() as stack:
            if not head.launches:
                self._check_room(stack)
            start, waited = time.monotonic(), self._lock.seconds_waited
            # On a GPU, one at a time, so that the rise in its memory is one side's.
            for side in self._shuffled([s for s in self._sides if s.subject.placement]):
                self._load_alone(stack, side)
            with load_lock(self._case, self._lock):
                self._load(stack)
            cost = time.monotonic() - start - (self._lock.seconds_waited - waited)
            with self._lock.exclusive(), stack.pop_all():
                self._on_each(Launch.first_calls)
                self._on_each(inspect)
                self._pin()
                pairs, warm = Turns(
                    partial(self._turn, base), partial(self._turn, head), self._chance
                ).sample(
                    [launch.first_calls() for launch in self._launches.values()],
                    settings,
                    Goal(precision, max(settings.min_time, _LONGEST_SAMPLING * cost)),
                )
                self._on_each(inspect)
                self._on_each(partial(Launch.finish, loaded_workers=2))
        for index, side in enumerate(self._sides):
            side.add(self._launches[side], [pair[index].wall for pair in pairs], warm)
        return launch_ratio(pairs)

    def _check_room(self, stack: ExitStack) -> None:
        """The first time, HEAD goes alone, to show how much a copy needs."""
        head = self._sides[1]
        self._load_alone(stack, head)
        # Only one side runs at a time, so what HEAD frees between calls serves both.
        if available_memory() < _MEMORY_MARGIN * self._launches[head].once["peak_rss"]:
            raise DoesNotFitError

    def _load_alone(self, stack: ExitStack, side: Readings) -> None:
        with load_lock(self._case, self._lock):
            self._load(stack, [side])
        with self._lock.exclusive():
            self._on_each(Launch.first_calls)
            for launch in self._launches.values():
                launch.worker.process.await_stop()

    def _load(self, stack: ExitStack, sides: Sequence[Readings] | None = None) -> None:
        waiting = self._shuffled([s for s in sides or self._sides if s not in self._launches])
        groups = [[side] for side in waiting] if self._case.judges_load_time else [waiting]
        for group in groups:
            for side in group:
                with blaming(side):
                    self._launches[side] = stack.enter_context(Launch(side.subject))
            for side in group:
                with blaming(side):
                    self._launches[side].await_load()

    def _on_each(self, action: Callable[[Launch], object] | None) -> None:
        if action is None:
            return
        for side in self._shuffled(list(self._launches)):
            with blaming(side), self._launches[side].awake():
                action(self._launches[side])

    def _turn(self, side: Readings, calls: int) -> Turn:
        launch = self._launches[side]
        with blaming(side), launch.awake():
            turn = launch.turn(calls)
        if self._pinned and not launch.single_threaded:
            self._move_to(os.sched_getaffinity(0))
            self._pinned = False
        return turn

    def _pin(self) -> None:
        """Cores differ in speed from moment to moment, so single-threaded sides share one."""
        if sys.platform == "linux" and all(
            each.single_threaded for each in self._launches.values()
        ):
            self._move_to({self._chance.choice(sorted(os.sched_getaffinity(0)))})
            self._pinned = True

    def _move_to(self, cores: set[int]) -> None:
        for launch in self._launches.values():
            with contextlib.suppress(OSError, psutil.Error):  # the next turn reports a death
                for thread in psutil.Process(launch.worker.process.pid).threads():
                    os.sched_setaffinity(thread.id, cores)

    def _shuffled(self, sides: list[Readings]) -> list[Readings]:
        return self._chance.sample(sides, len(sides))
