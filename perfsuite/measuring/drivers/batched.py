"""The usual driver: calls come one after another, in batches that are long enough to time."""

import math
import random
import sys
import time
from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean, median

from perfsuite.host.machine import available_memory
from perfsuite.matrix.case import Case
from perfsuite.measuring.drivers.driver import Driver, Driving, Sampled, SamplingTarget
from perfsuite.measuring.drivers.retakes import Retakes
from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.measuring.drivers.turns import Turns
from perfsuite.measuring.launching.launch import Launch, Take, on_each
from perfsuite.measuring.observations import Observations
from perfsuite.verdict.pairs import Round
from perfsuite.verdict.stopping import AtLeast, While
from perfsuite.worker.drivers.batched import Batches
from perfsuite.worker.messages import Timing, Turn

_FOR_RETAKES = 0.1  # of a case's `compare_time`
# While a probe asks for more calls, a launch may grow by the lower of these.
_MOST_BYTES, _SHARE_OF_MEMORY = 2**30, 1 / 8


class Batched(Driver):
    """Warms the sides up, and times them in turns. Other drivers replace some of its steps."""

    precedence = 0

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.chance = random.Random()
        self._turns = Turns(case, self.chance)
        self._warm_batch: int | None = None  # calls in a timing, where two calls warm it up
        self._awaits_heap = True  # until a launch has shown that its page faults do not pass
        self._seconds_for_retakes = _FOR_RETAKES * case.settings.compare_time
        self._may_slice = False  # in the latest launch
        # These sides' probes wanted calls to the very end: the first had a figure, the others none.
        self._past_floors: set[Observations] = set()
        self._insatiable: set[Observations] = set()

    @classmethod
    def suits(cls, launches: Sequence[Launch]) -> bool:
        return True

    @property
    def request(self) -> Take:
        """Return the method that takes a turn in the worker."""
        return Batches.take

    def drive(self, launches: Sequence[Launch], how: Driving) -> Sampled:
        first = list(zip(*on_each(launches, Launch.first_calls), strict=True))
        self.before_timing(launches, how)
        self._may_slice = how.may_slice
        sampled = self._timed(launches, first, how.target)
        timings = dict(zip(launches, zip(*sampled.rounds, strict=True), strict=True))
        on_each(launches, lambda launch: launch.read_costs(timings[launch]))
        self.after_timing(launches, how)
        if how.times_stages:
            on_each(launches, Launch.time_stages)
        on_each(launches, Launch.read_worker)
        return sampled

    def before_timing(self, launches: Sequence[Launch], how: Driving) -> None:
        # Going through a dataset once is enough, and after the timing it warms nothing up.
        if not launches[-1].facts["inputs"]:
            how.keep_outputs()
        if self.case.cycles_sizes and self.case.warms_up:
            on_each(launches, Launch.call_each_size)

    def after_timing(self, launches: Sequence[Launch], how: Driving) -> None:
        """Do what must not count in the timings, the memory or the CPU time."""
        if launches[-1].facts["inputs"] or len(launches) > 1:  # Two sides have made the same calls.
            how.keep_outputs()

    def sampler(self, launches: Sequence[Launch], first: list[Round], retakes: Retakes) -> Sampler:
        """Return what takes the timings. `first` are the two calls that each side has made."""
        if len(launches) > 1:
            timers, at_once = self._turns.of(launches, self.request, may_slice=self._may_slice)
            return Sampler(timers, first, self.chance, at_once, retakes.drops)

        def alone(calls: int, count: int) -> list[Timing]:
            return launches[0].take(self.request, Turn(calls, count, is_paired=False))

        return Sampler([alone], first)

    def warm_up(self, launches: Sequence[Launch], sampler: Sampler) -> None:
        if self._warm_batch:
            sampler.skip_warm_up(self._warm_batch)
        elif self.case.warms_up:
            limit = self.case.settings.max_warmup
            for launch in () if sampler.warm_up(limit) else launches:
                launch.side.note("latency had not settled when warm-up ended; raise `max_warmup`")
        self._warm_batch = sampler.calls if sampler.was_warm else None

    def sample(
        self, launches: Sequence[Launch], sampler: Sampler, target: SamplingTarget | None
    ) -> None:
        settings = self.case.settings
        sampler.sample(target.rule if target else AtLeast(settings.min_samples, settings.min_time))
        if target and target.long:
            sampler.sample(While(partial(target.long.goes_on, calls=sampler.calls), math.inf))

    def figures(self, launch: Launch, timings: Sequence[Timing]) -> dict[str, list[float]]:
        seconds, flops = seconds_of_calls(timings), launch.facts["flops"]
        found = {
            "latency": self.to_store(seconds),
            "throughput": [launch.facts["items"] / fmean(seconds)],
        }
        return found | ({"gflops": [flops / median(seconds) / 1e9]} if flops else {})

    def to_store(self, seconds: Sequence[float]) -> list[float]:
        return list(seconds)

    def _timed(
        self, launches: Sequence[Launch], first: list[Round], target: SamplingTarget | None
    ) -> Sampled:
        # A timing can be taken again only where one call stands for another.
        are_alike = self.case.warms_up and all(each.facts["cycle"] == 1 for each in launches)
        retakes = Retakes(self._seconds_for_retakes if are_alike else 0)
        sampler = self.sampler(launches, first, retakes)
        sampler.calls_per_cycle = launches[-1].facts["cycle"]
        if are_alike and self._awaits_heap:
            sampler.seconds_for_the_heap = self.case.settings.max_warmup * len(launches)
        self.warm_up(launches, sampler)
        for launch in launches:
            launch.descendants_cpu.start_again()
        start, kept = time.monotonic(), sampler.seconds(sampler.rounds)
        self.sample(launches, sampler, target)
        self._satisfy_probes(launches, sampler)
        self._seconds_for_retakes -= retakes.seconds
        self._awaits_heap &= not sampler.keeps_faulting
        for launch in launches:
            launch.side.add_launch_detail("calls_per_sample", sampler.calls)
            if len(launches) > 1:
                launch.side.add_launch_detail("retaken", retakes.count)
        return Sampled(sampler.rounds, sampler.calls, time.monotonic() - start + kept)

    def _satisfy_probes(self, launches: Sequence[Launch], sampler: Sampler) -> None:
        """Go on while a probe wants more calls, for up to `max_warmup` a side.

        A side whose probe outlasts that is not followed so far again: only until it has a figure,
        or not at all if it had none even then.
        """
        floors = {name: metric.floor for name, metric in self.case.judged.items()}
        any_figure = dict.fromkeys(floors, sys.float_info.max)
        most_bytes = min(_MOST_BYTES, _SHARE_OF_MEMORY * available_memory())

        def wanting(floors_of: Callable[[Launch], Mapping[str, float]]) -> set[Observations]:
            wants = on_each(launches, lambda launch: launch.wants_more_calls(floors_of(launch)))
            return {launch.side for launch, want in zip(launches, wants, strict=True) if want}

        def has_room(launch: Launch) -> bool:
            return launch.memory.peak() - launch.memory.early_peak < most_bytes

        def goes_on(_: object) -> bool:
            sides = wanting(lambda each: any_figure if each.side in self._past_floors else floors)
            return bool(sides - self._insatiable) and all(on_each(launches, has_room))

        sampler.sample(While(goes_on, self.case.settings.max_warmup * len(launches)))
        self._past_floors = wanting(lambda _: floors)
        self._insatiable = wanting(lambda _: any_figure) if self._past_floors else set()


def seconds_of_calls(timings: Sequence[Timing]) -> Sequence[float]:
    """An array takes a quarter of a list's memory, and a dataset may have very many calls."""
    return array("d", (each for timing in timings for each in timing.call_seconds or [timing.wall]))
