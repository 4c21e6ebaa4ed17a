"""The driver that times each call by itself, for streams, datasets, cycles of sizes and tails."""

import math
import random
from collections.abc import Sequence

from perfsuite.measuring.drivers.batched import Batched, seconds_of_calls
from perfsuite.measuring.drivers.driver import SamplingTarget
from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.measuring.launching.launch import Launch, Take, on_each
from perfsuite.results.records import nearest_rank
from perfsuite.verdict.stopping import AtLeast
from perfsuite.worker.drivers.each_call import PER_TOKEN, TAILS, TOKEN_RATE, SingleCalls, by_part
from perfsuite.worker.messages import Timing

_MOST_STORED = 10_000  # calls of a launch; of more, a random part is kept
_FOR_FEWEST_CALLS = 0.1  # of a case's `compare_time`, in one launch
_TIMES_THE_FEWEST = 2  # calls that a metric gets, where there is time


class EachCall(Batched):
    """Keeps every call's time, and goes through all of a case's inputs in every launch."""

    precedence = 10

    @classmethod
    def suits(cls, launches: Sequence[Launch]) -> bool:
        streams = any(first.parts for first, _ in on_each(launches, Launch.first_calls))
        return streams or any(
            each.facts["varies"] or each.side.case.per_call_metrics for each in launches
        )

    @property
    def request(self) -> Take:
        return SingleCalls.take

    def warm_up(self, launches: Sequence[Launch], sampler: Sampler) -> None:
        if self.case.cycles_sizes and self.case.warms_up:
            # The first call of each size may compile or allocate.
            sampler.sample(AtLeast(len(sampler.rounds) + _rounds_in_a_cycle(launches, sampler)))
        super().warm_up(launches, sampler)

    def sample(
        self, launches: Sequence[Launch], sampler: Sampler, target: SamplingTarget | None
    ) -> None:
        super().sample(launches, sampler, target)
        sampler.sample(AtLeast(_rounds_in_a_cycle(launches, sampler)))
        # Time is spent only on the metrics for whose fewest calls it is enough.
        seconds = _FOR_FEWEST_CALLS * self.case.settings.compare_time
        affordable = seconds * len(sampler.rounds) / sampler.seconds(sampler.rounds)
        judged = self.case.judged
        names = judged.keys() & self.case.per_call_metrics
        needs = (judged[name].fewest_calls / sampler.calls for name in names)
        if needed := max((each for each in needs if each <= affordable), default=0):
            sampler.sample(AtLeast(math.ceil(min(_TIMES_THE_FEWEST * needed, affordable))))

    def figures(self, launch: Launch, timings: Sequence[Timing]) -> dict[str, list[float]]:
        found = super().figures(launch, timings)
        ordered, found["latency"] = sorted(found["latency"]), _thinned(found["latency"])
        wanted = launch.side.case.per_call_metrics
        for rank, tail in TAILS.items():
            if tail.name in wanted:
                found[tail.name] = [nearest_rank(ordered, rank)]
        found |= {name: _thinned(seconds_of_calls(part)) for name, part in by_part(timings).items()}
        if rates := [1 / seconds for seconds in found.get(PER_TOKEN.name, ()) if seconds]:
            found[TOKEN_RATE.name] = rates
        return found


def _rounds_in_a_cycle(launches: Sequence[Launch], sampler: Sampler) -> int:
    cycle: int = max(each.facts["cycle"] for each in launches)
    return math.ceil(cycle / sampler.calls)


def _thinned(seconds: list[float]) -> list[float]:
    if len(seconds) <= _MOST_STORED:
        return seconds
    return [seconds[n] for n in sorted(random.Random(0).sample(range(len(seconds)), _MOST_STORED))]
