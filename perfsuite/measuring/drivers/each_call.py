"""The driver that times each call by itself, for streams, datasets, cycles of sizes and tails."""

import math
import random
from collections.abc import Iterator, Sequence

from perfsuite.measuring.drivers.batched import Batched, seconds_of_calls
from perfsuite.measuring.drivers.driver import SamplingTarget
from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.measuring.launching.launch import Launch, Take, on_each
from perfsuite.results.records import nearest_rank
from perfsuite.verdict.intervals import FEWEST_LAUNCHES
from perfsuite.verdict.stopping import AtLeast
from perfsuite.worker.drivers.each_call import PER_TOKEN, TAILS, TOKEN_RATE, SingleCalls, by_part
from perfsuite.worker.messages import Timing

_MOST_STORED = 10_000  # calls of a launch; of more, a random part is kept
# One launch may spend this share of a case's `compare_time` on the calls that a metric needs.
_FOR_FEWEST_CALLS = 0.2
_TIMES_THE_FEWEST = 2  # calls that a metric gets, as far as half of that time allows
_SLOWEST = "latency_max"


class EachCall(Batched):
    """Keeps every call's time, and goes through all of a case's inputs in every launch."""

    precedence = 10

    @classmethod
    def suits(cls, launches: Sequence[Launch]) -> bool:
        streams = any(first.parts for first, _ in on_each(launches, Launch.first_calls))
        return streams or any(
            each.facts["varies"]
            or each.side.case.per_call_metrics
            or _SLOWEST in each.side.case.judged_figures
            for each in launches
        )

    @property
    def request(self) -> Take:
        return SingleCalls.take

    def sample(
        self, launches: Sequence[Launch], sampler: Sampler, target: SamplingTarget | None
    ) -> None:
        super().sample(launches, sampler, target)
        sampler.sample(AtLeast(_rounds_in_a_cycle(launches, sampler)))
        # Time is spent only on the metrics for whose fewest calls it is enough.
        seconds = _FOR_FEWEST_CALLS * self.case.settings.compare_time
        affordable = seconds * len(sampler.rounds) / sampler.seconds(sampler.rounds)
        needs = (each / sampler.calls for each in self._fewest_calls())
        if needed := max((each for each in needs if each <= affordable), default=0):
            wanted = max(needed, min(_TIMES_THE_FEWEST * needed, affordable / _TIMES_THE_FEWEST))
            sampler.sample(AtLeast(math.ceil(wanted)))

    def _fewest_calls(self) -> Iterator[float]:
        """Yield what each metric needs of one launch. A budget is held to the calls of them all."""
        case = self.case
        launches = min(case.settings.launches, FEWEST_LAUNCHES)
        for name, metric in case.judged.items():
            is_gated = name in case.gated or name in case.judged_by_base
            yield metric.fewest_calls / (1 if is_gated else launches)

    def figures(self, launch: Launch, timings: Sequence[Timing]) -> dict[str, list[float]]:
        found = super().figures(launch, timings)
        if tails := {k: v for k, v in TAILS.items() if v.name in launch.side.case.per_call_metrics}:
            ordered = sorted(seconds_of_calls(timings))
            found |= {tail.name: [nearest_rank(ordered, rank)] for rank, tail in tails.items()}
        found |= {name: self.to_store(seconds_of_calls(e)) for name, e in by_part(timings).items()}
        if rates := [1 / seconds for seconds in found.get(PER_TOKEN.name, ()) if seconds]:
            found[TOKEN_RATE.name] = rates
        return found

    def to_store(self, seconds: Sequence[float]) -> list[float]:
        if len(seconds) <= _MOST_STORED:
            return list(seconds)
        kept = random.Random(0).sample(range(len(seconds)), _MOST_STORED)
        slowest = seconds.index(max(seconds))  # A budget may be held to it.
        kept[0] = kept[0] if slowest in kept else slowest
        return [seconds[n] for n in sorted(kept)]


def _rounds_in_a_cycle(launches: Sequence[Launch], sampler: Sampler) -> int:
    cycle: int = max(each.facts["cycle"] for each in launches)
    return math.ceil(cycle / sampler.calls)
