"""The driver for a case under load, whose sides take turns with windows of overlapping calls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from perfsuite.base.units import RATE, SECONDS, format_quantity
from perfsuite.errors import CaseError
from perfsuite.matrix.tables import MOST_CALLERS, Load
from perfsuite.measuring.drivers.driver import SamplingTarget
from perfsuite.measuring.drivers.each_call import EachCall
from perfsuite.measuring.drivers.retakes import Retakes
from perfsuite.measuring.drivers.sampling import Sampler
from perfsuite.measuring.launching.launch import Launch
from perfsuite.verdict.pairs import Round
from perfsuite.worker.drivers.load import OverlappingCalls, Window
from perfsuite.worker.messages import Timing

_SHORTEST_WINDOW = 0.25  # seconds
# A window starts and ends with an empty queue, so it must be long beside one call.
_CALLS_IN_A_ROW = 8
_FEWEST_ARRIVALS = 40
_MOST_CALLS = 4000  # whose inputs are ready before a window starts
_SPARE_CALLERS = 4  # times as many as a rate keeps busy
_FEWEST_CALLERS = 8

_FALLING_BEHIND = 1.1  # the stretch of a typical window
_DRIVERS_SHARE = 0.5  # of a call's time, past which the figures are more the driver's
_MOST_STRETCHED = 20  # past that, it is slow calls among the quick ones
_IDLE_CALLS, _IDLE_RATE, _IDLE_TRIES = 100, 1000.0, 5


class UnderLoad(EachCall):
    """Gives both sides the same arrivals, and fails a side that does not hold the load."""

    precedence = 30

    @classmethod
    def suits(cls, launches: Sequence[Launch]) -> bool:
        return launches[-1].side.case.settings.load is not None

    def sampler(self, launches: Sequence[Launch], first: list[Round], retakes: Retakes) -> Sampler:
        assert self.case.settings.load is not None
        seed = hash((self.case.workload.options.get("seed", 0), launches[-1].side.launches))
        plan = WindowPlan.of(self.case.settings.load, max(each.wall for each in first[-1]), seed)
        self._windows = [Windows(each, plan) for each in launches]
        timers = [each.take for each in self._windows]
        return Sampler(timers, first, self.chance, drops=retakes.drops, calls=plan.calls)

    def sample(
        self, launches: Sequence[Launch], sampler: Sampler, target: SamplingTarget | None
    ) -> None:
        super().sample(launches, sampler, target)
        for each in self._windows:
            each.require_sound()

    def figures(self, launch: Launch, timings: Sequence[Timing]) -> dict[str, list[float]]:
        """Count throughput from the calls' ends, as overlapping calls' times do not give it."""
        found = super().figures(launch, timings)
        found.pop("gflops", None)
        return found | {"throughput": [launch.facts["items"] / fmean(map(_period, timings))]}


@dataclass(frozen=True)
class WindowPlan:
    """The calls that make up a window, which are the same for both sides."""

    rate: float | None
    callers: int
    calls: int
    seed: int

    @classmethod
    def of(cls, load: Load, call: float, seed: int) -> "WindowPlan":
        """Plan a window for the load, given the seconds that one `call` takes alone."""
        if load.rate:
            busy = load.rate * call
            spare = min(MOST_CALLERS, max(_FEWEST_CALLERS, math.ceil(_SPARE_CALLERS * busy)))
            callers = load.concurrency or spare
            calls = max(_FEWEST_ARRIVALS, load.rate * _SHORTEST_WINDOW, _CALLS_IN_A_ROW * busy)
        else:
            callers = load.concurrency or 1
            calls = max(_CALLS_IN_A_ROW * callers, _SHORTEST_WINDOW / call)
        return cls(load.rate, callers, min(_MOST_CALLS, math.ceil(calls)), seed)


class Windows:
    """One side's windows, and whether they show the load that was asked for."""

    def __init__(self, launch: Launch, plan: WindowPlan) -> None:
        self._launch, self._plan = launch, plan
        self._seen: list[Window] = []
        with launch.awake():
            # The matrix has checked only HEAD's engine, and not the base's or a reference.
            if not (engine := launch.side.case.engine).is_concurrent:
                raise CaseError(f"engine {engine.name!r} takes one call at a time")
            launch.worker.ask(OverlappingCalls.start, plan.callers, plan.seed)

    def take(self, calls: int, count: int) -> list[Timing]:
        """Run `count` windows. The worker is suspended only once its queue is empty."""
        launch = self._launch
        with launch.awake():
            for _ in range(count):
                with launch.around_calls(calls):
                    self._seen.append(
                        launch.worker.ask(OverlappingCalls.window, calls, self._plan.rate)
                    )
                if self._seen[-1].gave_up:
                    self._refuse_rate(self._seen[-1:])
        launch.worker.process.await_stop()
        return [window.timing for window in self._seen[-count:]]

    def require_sound(self) -> None:
        """Raise CaseError unless the rate was held, and by more than our own driver."""
        with self._launch.awake():
            if self._plan.rate and median(each.stretch for each in self._seen) > _FALLING_BEHIND:
                self._refuse_rate(self._seen)
            self._require_quick_driver(self._seen, self._plan.rate)

    def _refuse_rate(self, windows: Sequence[Window]) -> None:
        self._require_quick_driver(windows, None)
        wanted, served = self._plan.rate or 0, 1 / median(_period(each.timing) for each in windows)
        raise CaseError(
            f"it cannot hold {format_quantity(wanted, RATE)}: its queue keeps growing, as it "
            f"serves {format_quantity(served, RATE)} with up to {self._plan.callers} at a time"
        )

    def _require_quick_driver(self, windows: Sequence[Window], rate: float | None) -> None:
        """Raise if empty calls are too slow beside real ones. Retry, in case of a busy spell."""
        rate, own = rate and max(_IDLE_RATE, rate), math.inf
        measured = median(each.timing.wall for each in windows)
        if not rate:  # A busy machine stretches the time between ends, but hardly a typical call.
            period = median(_period(each.timing) for each in windows)
            measured = max(min(period, measured), period / _MOST_STRETCHED)
        for _ in range(_IDLE_TRIES):
            idle = self._launch.worker.ask(OverlappingCalls.idle_window, _IDLE_CALLS, rate).timing
            if (own := min(own, idle.wall if rate else _period(idle))) < _DRIVERS_SHARE * measured:
                return
        raise CaseError(
            "perfsuite's own driver is the limit: calls that do nothing take "
            f"{format_quantity(own, SECONDS)}, and these {format_quantity(measured, SECONDS)}. "
            "Give a call more work, lower the rate, or leave out `load`."
        )


def _period(timing: Timing) -> float:
    return timing.period or timing.wall
