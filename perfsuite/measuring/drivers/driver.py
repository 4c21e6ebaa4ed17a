"""What every driver does, and the driver for an engine that makes its own calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from perfsuite.matrix.case import Case
from perfsuite.measuring.launching.launch import Launch, on_each
from perfsuite.verdict.coverage import LongLaunch
from perfsuite.verdict.pairs import Round
from perfsuite.verdict.stopping import SamplingRule
from perfsuite.worker.messages import Timing


@dataclass(frozen=True)
class SamplingTarget:
    """Says when a launch of two sides may stop taking timings."""

    rule: SamplingRule
    long: LongLaunch | None = None


@dataclass(frozen=True)
class Driving:
    """Says what a driver is to do in one launch."""

    target: SamplingTarget | None  # Without one, a side is timed as its settings say.
    keep_outputs: Callable[[], None]
    may_slice: bool = False
    times_stages: bool = False


@dataclass(frozen=True)
class Sampled:
    rounds: Sequence[Round] = ()
    calls: int = 1  # in each timing
    seconds: float = 0  # that the timings took


class Driver:
    """Says how a case's calls are made. One serves every launch of a case, so it can remember.

    This one leaves the calls to an engine that makes and times them all in one run of a program.
    Its sides cannot take turns, so they are launched one after the other.
    """

    precedence: ClassVar[int] = 100  # Of the drivers that suit a case, the highest is chosen.

    def __init__(self, case: Case) -> None:
        self.case = case

    @classmethod
    def suits(cls, launches: Sequence[Launch]) -> bool:
        return not launches[-1].side.case.engine.traits.is_called

    def drive(self, launches: Sequence[Launch], how: Driving) -> Sampled:
        """Make all the calls of one launch, and have the probes read. The last side is HEAD."""

        def run(launch: Launch) -> None:
            with launch.gpu.peak():
                launch.read_worker()
            launch.side.set_details(calls_per_sample=[])

        how.keep_outputs()
        on_each(launches, run)
        return Sampled()

    def figures(self, launch: Launch, timings: Sequence[Timing]) -> dict[str, list[float]]:
        """Turn one side's timings into the figures of the driver's metrics."""
        return {}
