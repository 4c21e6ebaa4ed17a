"""One launch of a case on one side, or on two that are loaded together."""

import contextlib
import math
import os
import random
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial

import psutil

from perfsuite.host.machine import available_memory
from perfsuite.measuring.launch import Launch
from perfsuite.measuring.observations import Observations
from perfsuite.measuring.sampling import Sampler
from perfsuite.verdict.pairs import Round, Turn
from perfsuite.verdict.stopping import AtLeast, SamplingRule, paired_rule

_MEMORY_MARGIN = 1.25

Inspect = Callable[[Launch], object]


class DoesNotFitError(Exception):
    """There is no room for a second copy."""


class LaunchGroup:
    def __init__(self, sides: Sequence[Observations]) -> None:
        """The last side's case has the settings."""
        self._sides = sides
        self._is_paired = len(sides) > 1
        self._case = sides[-1].case
        self._lock = sides[-1].subject.host.locks(*(side.subject.placement for side in sides))
        self._chance = random.Random()
        self._launches: dict[Observations, Launch] = {}
        self._pinned = False

    def run(
        self, *, change: float = 0, inspect: Inspect | None = None, with_stages: bool = False
    ) -> list[Round]:
        """Adds the launch to each side. Two are sampled until they can tell the log ratio `change`.

        `inspect` gets each side after its second call. Two make the same calls, so it gets them
        again after their last.
        """
        rounds: list[Round] = []
        with ExitStack() as stack:
            cost = self._load_all(stack)
            with self._lock.exclusive(), stack.pop_all():
                if self._case.engine.traits.is_called:
                    self._on_each(Launch.first_calls)
                    self._on_each(inspect)
                    rounds = self._sample(self._rule(change, cost))
                    self._on_each(inspect if self._is_paired else None)
                    self._on_each(Launch.time_stages if with_stages else None)
                self._on_each(partial(Launch.finish, loaded_workers=len(self._sides)))
        for index, side in enumerate(self._sides):
            side.add_launch(self._launches[side].figures([each[index].wall for each in rounds]))
        return rounds

    def _rule(self, change: float, cost: float) -> SamplingRule:
        count, seconds = self._case.settings.min_samples, self._case.settings.min_time
        if self._is_paired:
            return paired_rule(change, min_samples=count, min_time=seconds, cost=cost)
        return AtLeast(count, seconds)

    def _sample(self, rule: SamplingRule) -> list[Round]:
        launches = [self._launches[side] for side in self._sides]
        timers = [
            partial(self._turn, each) if self._is_paired else each.sample for each in launches
        ]
        first = list(zip(*(each.first_calls() for each in launches), strict=True))
        sampler = Sampler(timers, first, self._chance)
        self._pin()
        settled = not self._case.warms_up or sampler.warm_up(self._case.settings.max_warmup)
        sampler.sample(rule)
        cycle = max(each.facts["cycle"] for each in launches)
        for side in self._sides:
            side.details.setdefault("calls_per_sample", []).append(sampler.calls)
            if not settled:
                side.note("latency had not settled when warm-up ended; raise `max_warmup`")
        return sampler.sample(AtLeast(math.ceil(cycle / sampler.calls)))

    def _load_all(self, stack: ExitStack) -> float:
        """Returns the seconds that a launch takes to start."""
        head = self._sides[-1]
        if self._is_paired and not head.launches:
            # The first time, HEAD goes alone, to show how much a copy needs. Only one side runs at
            # a time, so what it frees between calls serves both.
            self._load_alone(stack, head)
            if available_memory() < _MEMORY_MARGIN * self._launches[head].once["peak_rss"]:
                raise DoesNotFitError
        start, waited = time.monotonic(), self._lock.seconds_waited
        # On a GPU, one at a time, so that the rise in its memory is one side's.
        for side in self._shuffled(self._sides):
            if self._is_paired and side.subject.placement:
                self._load_alone(stack, side)
        self._load(stack, self._sides)
        return time.monotonic() - start - (self._lock.seconds_waited - waited)

    def _load_alone(self, stack: ExitStack, side: Observations) -> None:
        self._load(stack, [side])
        with self._lock.exclusive():
            self._on_each(Launch.first_calls)
            for launch in self._launches.values():
                launch.worker.process.await_stop()

    def _load(self, stack: ExitStack, sides: Sequence[Observations]) -> None:
        waiting = self._shuffled([side for side in sides if side not in self._launches])
        with self._load_lock():
            for group in [[side] for side in waiting] if self._case.judges_load_time else [waiting]:
                for side in group:
                    self._launches[side] = stack.enter_context(Launch(side))
                for side in group:
                    self._launches[side].await_load()

    def _load_lock(self) -> AbstractContextManager[None]:
        """A load that is judged must not share the machine."""
        return self._lock.exclusive() if self._case.judges_load_time else self._lock.shared()

    def _on_each(self, action: Inspect | None) -> None:
        if action:
            for side in self._shuffled(list(self._launches)):
                with self._launches[side].awake():
                    action(self._launches[side])

    def _turn(self, launch: Launch, calls: int, count: int) -> list[Turn]:
        with launch.awake():
            turns = launch.sample(calls, count, with_cpu=True)
        if self._pinned and not launch.single_threaded:
            self._move_to(os.sched_getaffinity(0))
            self._pinned = False
        return turns

    def _pin(self) -> None:
        """Cores differ in speed from moment to moment, so single-threaded sides share one."""
        single_threaded = all(each.single_threaded for each in self._launches.values())
        if sys.platform == "linux" and self._is_paired and single_threaded:
            self._move_to({self._chance.choice(sorted(os.sched_getaffinity(0)))})
            self._pinned = True

    def _move_to(self, cores: set[int]) -> None:
        for launch in self._launches.values():
            with contextlib.suppress(OSError, psutil.Error):  # the next turn reports a death
                for thread in psutil.Process(launch.worker.process.pid).threads():
                    os.sched_setaffinity(thread.id, cores)

    def _shuffled(self, sides: Sequence[Observations]) -> list[Observations]:
        return self._chance.sample(sides, len(sides))
