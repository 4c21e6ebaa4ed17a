"""Samples something in the background, to catch a peak within a call."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_INTERVAL = 0.01


@contextmanager
def polling(sample: Callable[[], None]) -> Iterator[None]:
    """Not around calls whose latency counts."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_INTERVAL):
            sample()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
