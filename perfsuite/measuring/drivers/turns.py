"""How two loaded sides take turns, so that whatever the machine does hits both alike."""

import contextlib
import os
import random
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import psutil

from perfsuite.host.machine import available_memory
from perfsuite.matrix.case import Case
from perfsuite.matrix.metrics import OF_DRIVERS
from perfsuite.measuring.drivers.sampling import Timer
from perfsuite.measuring.launching.launch import Launch, Take
from perfsuite.measuring.shortcuts import SLICES
from perfsuite.verdict.pairs import Round
from perfsuite.worker.messages import Timing, Turn

_SHORTEST_SLICED_CALL = 0.008  # two of the kernel's slices; shorter turns are as finely mixed


def whole_turn(launch: Launch, request: Take, calls: int, count: int) -> list[Timing]:
    """Let one side run while the other is suspended."""
    with launch.awake():
        timings = launch.take(request, Turn(calls, count))
    if not launch.is_single_threaded:
        # Its pool spins on until the stop takes hold, on a core that the other side needs.
        launch.worker.process.await_stop()
    return timings


class Turns:
    """Puts single-threaded sides on one core, and runs their long calls there at once.

    Whether a case suits such slices is found out once. It stops for good if a side starts threads.
    """

    def __init__(self, case: Case, chance: random.Random) -> None:
        self._case, self._chance = case, chance
        self._suits_slices: bool | None = None

    def of(
        self, launches: Sequence[Launch], request: Take, *, may_slice: bool
    ) -> tuple[list[Timer], Callable[[int], Round | None]]:
        """Start on new launches, which have made their first calls. Return a sampler's timers."""
        self._launches, self._request = launches, request
        # Cores differ in speed from moment to moment, so single-threaded sides share one.
        self._is_pinned = sys.platform == "linux" and all(e.is_single_threaded for e in launches)
        if self._is_pinned:
            self._move_to({self._chance.choice(sorted(os.sched_getaffinity(0)))})
            if may_slice and self._suits_slices is None:
                self._suits_slices = self._can_be_sliced()
        self._slices = bool(may_slice and self._is_pinned and self._suits_slices)
        for launch in launches:
            launch.side.add_launch_detail("sliced", self._slices)
            launch.side.latest.shortcuts.update([SLICES] if self._slices else ())
        return [partial(self._whole, launch) for launch in launches], self._sliced

    def _whole(self, launch: Launch, calls: int, count: int) -> list[Timing]:
        timings = whole_turn(launch, self._request, calls, count)
        self._unpin_if_threaded(launch)
        return timings

    def _sliced(self, calls: int) -> Round | None:
        """Run both at once on their one core, each timed by its own share, if they suit that.

        A shared machine changes speed within a long call. The kernel's slices last a few
        milliseconds, so both sides meet the same changes.
        """
        if not self._slices:
            return None
        order, timings = self._chance.sample(self._launches, len(self._launches)), {}
        turn = Turn(calls, shares_core=True)
        for launch, reply in [(each, each.start_turn(self._request, turn)) for each in order]:
            with launch.awake():
                (timings[launch],) = reply()
        for launch in order:
            if not launch.is_single_threaded:
                launch.worker.process.await_stop()
            self._unpin_if_threaded(launch)
        return tuple(timings[launch] for launch in self._launches)

    def _unpin_if_threaded(self, launch: Launch) -> None:
        if self._is_pinned and not launch.is_single_threaded:
            self._move_to(os.sched_getaffinity(0))
            self._is_pinned = self._suits_slices = self._slices = False

    def _can_be_sliced(self) -> bool:
        case, launches = self._case, self._launches
        # The sides share their caches too, which cancels in a ratio and not in a time.
        has_budget = any(case.metric_of(name) in OF_DRIVERS for name in case.budget)
        return (
            case.settings.alternate == "slices"
            and case.warms_up
            and not has_budget
            and all((each.first_calls()[-1].cpu or 0) >= _SHORTEST_SLICED_CALL for each in launches)
            and available_memory() >= sum(each.memory.early_peak for each in launches)
            and Path("/proc/thread-self/schedstat").exists()  # which tells a side's waits
        )

    def _move_to(self, cores: set[int]) -> None:
        for launch in self._launches:
            with contextlib.suppress(OSError, psutil.Error):  # the next turn reports a death
                for thread in psutil.Process(launch.worker.process.pid).threads():
                    os.sched_setaffinity(thread.id, cores)
