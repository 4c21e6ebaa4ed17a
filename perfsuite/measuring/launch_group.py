"""One launch of a case on one side, or on two that are loaded together."""

import math
import random
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from perfsuite.measuring.case_on_side import locks_of
from perfsuite.measuring.group_loading import GroupLoading
from perfsuite.measuring.launch import Launch
from perfsuite.measuring.leaks import follow_growth
from perfsuite.measuring.observations import Observations
from perfsuite.measuring.retakes import Retakes
from perfsuite.measuring.sampling import Sampler
from perfsuite.measuring.series import by_input
from perfsuite.measuring.turns import Turns
from perfsuite.measuring.windows import WindowPlan, Windows
from perfsuite.results.names import GROWTH, TAILS
from perfsuite.verdict.coverage import LongLaunch
from perfsuite.verdict.pairs import Round
from perfsuite.verdict.stopping import AtLeast, SamplingRule, While

Inspect = Callable[[Launch], object]

_FOR_RETAKES = 0.1  # of a case's `compare_time`
_FOR_TAILS = 0.1  # of it, in one launch
_CALLS_FOR_A_TAIL = 2  # times the fewest, where there is time


@dataclass(frozen=True)
class Wanted:
    """Of a launch of two sides."""

    rule: SamplingRule
    long: LongLaunch | None = None


@dataclass(frozen=True)
class Sampled:
    rounds: list[Round]
    calls: int  # in each sample
    seconds: float  # that the samples took
    overhead: float  # the rest of the launch, less any wait for fork servers
    servers: float  # that new ones would take


class LaunchGroup:
    def __init__(self, sides: Sequence[Observations]) -> None:
        """The last side's case has the settings."""
        self._sides = sides
        self._is_paired = len(sides) > 1
        self._case = sides[-1].case
        self._lock = locks_of([side.subject for side in sides])
        self._chance = random.Random()
        self._launches: dict[Observations, Launch] = {}
        self._windows: list[Windows] = []

    def run(
        self,
        wanted: Wanted | None = None,
        *,
        inspect: Inspect | None = None,
        with_stages: bool = False,
    ) -> Sampled:
        """Adds the launch to each side. One side is sampled as its settings say.

        `inspect` gets each side after its second call, the base first. Two make the same calls, so
        it gets them again after their last. An engine that times itself is inspected before that.
        """
        rounds: list[Round] = []
        calls, seconds, start = 1, 0.0, self._clock()
        with ExitStack() as stack:
            self._launches = GroupLoading(self._sides, self._lock, stack).load()
            with self._lock.exclusive(), stack.pop_all():
                if self._case.engine.traits.is_called:
                    self._on_each(Launch.first_calls)
                    # Going through a dataset once is enough, and after the timing it warms nothing.
                    is_late = bool(self._launches[self._sides[-1]].facts.get("inputs"))
                    self._in_order(None if is_late else inspect)
                    retakes = self._retakes()
                    sampler = self._warm_sampler(retakes)
                    before, kept = self._clock(), len(sampler.rounds)
                    rounds, calls = self._sample(sampler, wanted), sampler.calls
                    seconds = max(self._clock() - before, 0) + sampler.seconds(rounds[:kept])
                    self._record(retakes)
                    self._on_each(Launch.read_peak)
                    self._in_order(inspect if self._is_paired or is_late else None)
                    self._on_each(Launch.time_stages if with_stages else None)
                else:
                    self._in_order(inspect)
                self._on_each(partial(Launch.finish, loaded_workers=len(self._sides)))
                self._on_each(Launch.start_closing)
        for index, side in enumerate(self._sides):
            turns = [each[index] for each in rounds]
            side.add_launch(self._launches[side].figures(turns))
            side.add_inputs(by_input(turns))
            if turns and turns[0].each:
                side.details["samples_are_calls"] = True
        loadings = [each.loading for each in self._launches.values()]
        overhead = (
            self._clock() - start - seconds - max(each.seconds_for_servers for each in loadings)
        )
        servers = max(sum(each.server.seconds.values()) if each.server else 0 for each in loadings)
        return Sampled(rounds, calls, seconds, max(0, overhead), servers)

    def _clock(self) -> float:
        return time.monotonic() - self._lock.seconds_waited

    def _retakes(self) -> Retakes:
        left = _FOR_RETAKES * self._case.settings.compare_time - self._sides[-1].seconds_retaken
        # Otherwise one call does not stand for another.
        are_alike = all(each.facts["cycle"] == 1 for each in self._launches.values())
        return Retakes(left if are_alike and self._case.warms_up else 0)

    def _record(self, retakes: Retakes) -> None:
        for side in self._sides if self._is_paired else ():
            side.seconds_retaken += retakes.seconds
            side.details.setdefault("retaken", []).append(retakes.count)

    def _warm_sampler(self, retakes: Retakes) -> Sampler:
        launches, head = [self._launches[side] for side in self._sides], self._sides[-1]
        first = list(zip(*(each.first_calls() for each in launches), strict=True))
        if load := self._case.settings.load:
            seed = hash((self._case.workload.options.get("seed", 0), head.launches))
            plan = WindowPlan.of(load, max(turn.wall for turn in first[-1]), seed)
            self._windows = [Windows(each, plan) for each in launches]
            takers = [each.take for each in self._windows]
            sampler = Sampler(takers, first, self._chance, drops=retakes.drops, calls=plan.calls)
        elif self._is_paired:
            turns = Turns(launches, self._chance)
            timers = [partial(turns.whole, each) for each in launches]
            sampler = Sampler(timers, first, self._chance, turns.sliced, retakes.drops)
            for side in self._sides:
                side.details.setdefault("sliced", []).append(turns.are_sliced)
        else:
            sampler = Sampler([launches[0].sample], first)
        if self._case.workload.options.get("cycle") and self._case.warms_up:
            # The first call of each size may compile or allocate.
            sampler.sample(
                AtLeast(len(first) + math.ceil(launches[-1].facts["cycle"] / sampler.calls))
            )
        if load and not self._case.warms_up:
            sampler.rounds = []  # they were made alone
        if head.warm_batch:
            sampler.skip_warm_up(head.warm_batch)
        elif self._case.warms_up and not sampler.warm_up(self._case.settings.max_warmup):
            for side in self._sides:
                side.note("latency had not settled when warm-up ended; raise `max_warmup`")
        head.warm_batch = sampler.calls if sampler.was_warm else None
        for side in self._sides:
            side.details.setdefault("calls_per_sample", []).append(sampler.calls)
        return sampler

    def _sample(self, sampler: Sampler, wanted: Wanted | None) -> list[Round]:
        settings, launches = self._case.settings, list(self._launches.values())
        sampler.sample(wanted.rule if wanted else AtLeast(settings.min_samples, settings.min_time))
        if wanted and wanted.long:
            sampler.sample(While(partial(wanted.long.goes_on, calls=sampler.calls), math.inf))
        cycle = max(each.facts["cycle"] for each in launches)
        sampler.sample(AtLeast(math.ceil(cycle / sampler.calls)))
        self._sample_for_tails(sampler)
        if self._case.judges(GROWTH):
            follow_growth(sampler, launches, settings)
        for each in self._windows:
            each.require_sound()
        return sampler.rounds

    def _sample_for_tails(self, sampler: Sampler) -> None:
        """Time is spent only on those that it is enough for."""
        case, rounds = self._case, sampler.rounds
        affordable = _FOR_TAILS * case.settings.compare_time * len(rounds) / sampler.seconds(rounds)
        needs = (TAILS[name] / sampler.calls for name in case.tails if case.judges(name))
        if needed := max((each for each in needs if each <= affordable), default=0):
            sampler.sample(AtLeast(math.ceil(min(_CALLS_FOR_A_TAIL * needed, affordable))))

    def _on_each(self, action: Inspect | None) -> None:
        self._in_order(action, self._chance.sample(self._sides, len(self._sides)))

    def _in_order(self, action: Inspect | None, sides: Sequence[Observations] = ()) -> None:
        if action:
            for side in sides or self._sides:
                with self._launches[side].awake():
                    action(self._launches[side])
