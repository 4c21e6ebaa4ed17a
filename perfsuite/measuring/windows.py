"""One side's windows of calls under load, and whether they show the load that was asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from perfsuite.base.units import RATE, SECONDS, format_quantity
from perfsuite.errors import CaseError
from perfsuite.matrix.tables import MOST_CALLERS, Load
from perfsuite.measuring.launch import Launch
from perfsuite.verdict.pairs import Turn
from perfsuite.worker.protocol import Message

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


@dataclass(frozen=True)
class WindowPlan:
    """The same for both sides."""

    rate: float | None
    callers: int
    calls: int
    seed: int

    @classmethod
    def of(cls, load: Load, call: float, seed: int) -> "WindowPlan":
        """`call` is the seconds of one call alone."""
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
    def __init__(self, launch: Launch, plan: WindowPlan) -> None:
        self._launch, self._plan = launch, plan
        self._seen: list[Message] = []
        with launch.awake():
            # The matrix has checked only HEAD's engine, and not the base's or a reference.
            if not (engine := launch.side.case.engine).is_concurrent:
                raise CaseError(f"engine {engine.name!r} takes one call at a time")
            if not launch.facts["steps"]:
                raise CaseError("that version of perfsuite cannot put a case under load")
            launch.worker.request("start_load", callers=plan.callers, seed=plan.seed)

    def take(self, calls: int, count: int) -> list[Turn]:
        """The worker replies once its queue is empty, and only then is suspended."""
        launch, turns = self._launch, []
        with launch.awake():
            for _ in range(count):
                launch.worker.send("window", calls=calls, rate=self._plan.rate)
                (sample,) = launch.receive_samples()
                turns.append(launch.turn_of(sample))
                self._seen.append({k: sample[k] for k in ("wall", "period", "stretch")})
                if sample["gave_up"]:
                    self._refuse_rate(self._seen[-1:])
        launch.worker.process.await_stop()
        return turns

    def require_sound(self) -> None:
        """Raises CaseError unless the rate was held, and by more than our own driver."""
        with self._launch.awake():
            if self._plan.rate and _typical(self._seen, "stretch") > _FALLING_BEHIND:
                self._refuse_rate(self._seen)
            self._require_quick_driver(self._seen, self._plan.rate)

    def _refuse_rate(self, windows: Sequence[Message]) -> None:
        self._require_quick_driver(windows, None)
        wanted, served = self._plan.rate or 0, 1 / _typical(windows, "period")
        raise CaseError(
            f"it cannot hold {format_quantity(wanted, RATE)}: its queue keeps growing, as it "
            f"serves {format_quantity(served, RATE)} with up to {self._plan.callers} at a time"
        )

    def _require_quick_driver(self, windows: Sequence[Message], rate: float | None) -> None:
        """It tries again, as a busy moment is no limit of the driver's."""
        key, rate = ("wall", max(_IDLE_RATE, rate)) if rate else ("period", None)
        measured, own = _typical(windows, key), math.inf
        if not rate:  # a busy machine stretches the time between ends, but hardly a typical call
            measured = max(min(measured, _typical(windows, "wall")), measured / _MOST_STRETCHED)
        for _ in range(_IDLE_TRIES):
            idle = self._launch.worker.request("idle_window", calls=_IDLE_CALLS, rate=rate)
            if (own := min(own, idle[key])) < _DRIVERS_SHARE * measured:
                return
        raise CaseError(
            "perfsuite's own driver is the limit: calls that do nothing take "
            f"{format_quantity(own, SECONDS)}, and these {format_quantity(measured, SECONDS)}. "
            "Give a call more work, lower the rate, or leave out `load`."
        )


def _typical(windows: Sequence[Message], key: str) -> float:
    return float(median(each[key] for each in windows))
