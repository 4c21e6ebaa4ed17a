"""How two loaded sides take turns, so that whatever the machine does hits both alike."""

import contextlib
import os
import random
import sys
from collections.abc import Sequence

import psutil

from perfsuite.host.machine import available_memory
from perfsuite.measuring.launch import Launch
from perfsuite.results.names import EARLY_PEAK, STREAM_PARTS, TOKEN_RATE
from perfsuite.verdict.pairs import Round, Turn

_SHORTEST_SLICED_CALL = 0.008  # two of the kernel's slices; shorter turns are as finely mixed
_OF_TIME = ("latency", "throughput", "gflops", *STREAM_PARTS, TOKEN_RATE)


class Turns:
    def __init__(self, launches: Sequence[Launch], chance: random.Random) -> None:
        """They have made their first calls. The last one's case has the settings."""
        self._launches, self._chance = launches, chance
        self._head = launches[-1].side
        # Cores differ in speed from moment to moment, so single-threaded sides share one.
        self._pinned = sys.platform == "linux" and all(each.single_threaded for each in launches)
        if self._pinned:
            self._move_to({chance.choice(sorted(os.sched_getaffinity(0)))})
            if self._head.runs_in_slices is None:
                self._head.runs_in_slices = self._suits_slices()
        self.are_sliced = self._pinned and bool(self._head.runs_in_slices)

    def whole(self, launch: Launch, calls: int, count: int) -> list[Turn]:
        """With the other side suspended."""
        with launch.awake():
            turns = launch.sample(calls, count, with_cpu=True)
        self._after(launch)
        return turns

    def sliced(self, calls: int) -> Round | None:
        """Both at once on their one core, each timed by its own share. None if they cannot be.

        A shared machine changes speed within a long call. The kernel's slices last a few
        milliseconds, so both sides meet the same changes.
        """
        if not self.are_sliced:
            return None
        order, turns = self._chance.sample(self._launches, len(self._launches)), {}
        for launch in order:
            launch.start_shared_turn(calls)
        for launch in order:
            with launch.awake():
                (turns[launch],) = launch.await_samples()
        for launch in order:
            self._after(launch)
        return tuple(turns[launch] for launch in self._launches)

    def _after(self, launch: Launch) -> None:
        if launch.single_threaded:
            return
        # Its pool spins on until the stop takes hold, on a core that the other side needs.
        launch.worker.process.await_stop()
        if self._pinned:
            self._move_to(os.sched_getaffinity(0))
            self._pinned = self.are_sliced = self._head.runs_in_slices = False

    def _suits_slices(self) -> bool:
        case = self._head.case
        # The sides share their caches too, which cancels in a ratio and not in a time.
        has_budget = any(name.startswith(_OF_TIME) for name in case.budget)
        if case.settings.alternate != "slices" or has_budget or not case.warms_up:
            return False
        if any(
            (each.first_calls()[-1].cpu or 0) < _SHORTEST_SLICED_CALL for each in self._launches
        ):
            return False
        if available_memory() < sum(each.once[EARLY_PEAK] for each in self._launches):
            return False
        answers = []
        for launch in self._launches:
            with launch.awake():
                answers.append(launch.worker.request("can_share_a_core")["can"])
        return all(answers)

    def _move_to(self, cores: set[int]) -> None:
        for launch in self._launches:
            with contextlib.suppress(OSError, psutil.Error):  # the next turn reports a death
                for thread in psutil.Process(launch.worker.process.pid).threads():
                    os.sched_setaffinity(thread.id, cores)
