"""Checks that the figures of a case under load are its own, and not those of perfsuite's driver."""

import math
from collections.abc import Iterator, Sequence
from statistics import median

from perfsuite.base.units import SECONDS, format_quantity
from perfsuite.errors import CaseError
from perfsuite.measuring.launching.launch import Launch
from perfsuite.worker.drivers.load import OverlappingCalls, Stretch

DRIVERS_SHARE = 0.5  # of a call's time, past which the figures are more the driver's
_MOST_READING = 0.9  # of a turn's time, past which samples cannot be read as fast as they are due
_EMPTY_CALLS, _EMPTY_RATE, _EMPTY_TRIES = 100, 1000.0, 5


def driver_is_the_limit(why: str) -> CaseError:
    return CaseError(f"perfsuite's own driver is the limit: {why}")


def require_quick_reading(stretches: Sequence[Stretch]) -> None:
    if median(each.reading_share for each in stretches) > _MOST_READING:
        raise driver_is_the_limit(
            "reading the samples takes all of its time. "
            "Make them smaller, lower the load, or leave out `load`."
        )


def require_quicker_than(launch: Launch, measured: float, rate: float | None) -> None:
    """Raise if empty calls are too slow beside real ones."""
    own = math.inf
    for seconds in seconds_of_empty_calls(launch, rate):
        if (own := min(own, seconds)) < DRIVERS_SHARE * measured:
            return
    raise driver_is_the_limit(
        f"calls that do nothing take {format_quantity(own, SECONDS)}, and these "
        f"{format_quantity(measured, SECONDS)}. "
        "Give a call more work, lower the rate, or leave out `load`."
    )


def seconds_of_empty_calls(launch: Launch, rate: float | None) -> Iterator[float]:
    """Yield a few tries, in case of a busy spell. Without a rate, it is the time between ends."""
    pace = max(_EMPTY_RATE, rate) if rate else math.inf
    for _ in range(_EMPTY_TRIES):
        call, period = launch.worker.ask(OverlappingCalls.empty_calls, _EMPTY_CALLS, pace)
        yield call if rate else period
