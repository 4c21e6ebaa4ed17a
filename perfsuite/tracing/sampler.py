"""Samples the stack by a timer's signal, for code whose lines are too short to be traced."""

import signal
import threading
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter
from types import FrameType

from perfsuite.tracing.source import Stack

_INTERVAL = 2e-4  # seconds


def can_sample() -> bool:
    is_free = signal.getsignal(signal.SIGALRM) == signal.SIG_DFL
    return is_free and threading.current_thread() is threading.main_thread()


def sample(call: Callable[[], object], seconds: float) -> dict[Stack, float]:
    """Make calls for that long, and give the seconds of each stack."""
    found: dict[Stack, float] = defaultdict(float)
    since = perf_counter()
    end = since + seconds

    def on_signal(_: int, frame: FrameType | None) -> None:
        # Python handles a signal only once native code returns, so one may stand for many.
        nonlocal since
        elapsed, stack = perf_counter() - since, []
        while frame:
            stack.append((frame.f_code.co_filename, frame.f_lineno or 0))
            frame = frame.f_back
        found[tuple(reversed(stack))] += elapsed
        since = perf_counter()

    signal.signal(signal.SIGALRM, on_signal)
    signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, _INTERVAL, _INTERVAL)
    try:
        while perf_counter() < end:
            call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
    return found
