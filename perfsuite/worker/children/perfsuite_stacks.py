"""Samples the stacks of a Python that a profiled case has started, such as its server."""

import json
import os
import sys
import threading
import time

_INTERVAL = 0.001  # seconds


def start() -> None:
    sys.setswitchinterval(_INTERVAL)  # or a busy thread would let the sampler in only every 5 ms
    os.register_at_fork(after_in_child=_start_thread)
    _start_thread()


def _start_thread() -> None:
    threading.Thread(target=_sample, daemon=True).start()


def _sample() -> None:
    """Write each moment at once, as a server is killed with no chance to write later."""
    log = f"{os.environ['PERFSUITE_STACKS']}-{os.getpid()}"
    descriptor = os.open(log, os.O_WRONLY | os.O_TRUNC | os.O_CREAT, 0o600)
    numbers: dict[tuple[tuple[str, int], ...], int] = {}
    before, own = time.monotonic(), threading.get_ident()
    while True:
        time.sleep(_INTERVAL)
        now, stacks = time.monotonic(), []
        for thread, innermost in sys._current_frames().items():
            frame, stack = innermost, []
            while frame and thread != own:
                stack.append((frame.f_code.co_filename, frame.f_lineno or 0))
                frame = frame.f_back  # type: ignore[assignment]
            stacks += [tuple(reversed(stack))] * bool(stack)
        new = [each for each in dict.fromkeys(stacks) if each not in numbers]
        numbers.update({each: number for number, each in enumerate(new, len(numbers))})
        line = json.dumps([now, now - before, new, [numbers[each] for each in stacks]])
        os.write(descriptor, f"{line}\n".encode())
        before = now
