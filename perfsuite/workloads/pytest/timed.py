"""What a test has to be timed."""

from collections.abc import Callable
from typing import Any, NamedTuple

from perfsuite.sdk import Call


class Timed(NamedTuple):
    call: Call
    renew: Callable[[], None] | None = None  # It prepares the next call, and is not timed.


def with_set_up(set_up: Callable[[], Call], tear_down: Callable[[], None]) -> Timed:
    """Time a call that uses up what `set_up` has made for it, starting with a new set-up."""
    ready: list[Call] = [set_up()]

    def renew() -> None:
        if not ready:
            tear_down()
            ready.append(set_up())

    def call() -> Any:
        renew()  # This does nothing, unless a probe has made a call of its own.
        return ready.pop()()

    return Timed(call, renew)
