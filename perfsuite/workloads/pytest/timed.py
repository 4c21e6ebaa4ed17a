"""What a test has to be timed."""

from collections.abc import Callable
from typing import Any, NamedTuple

from perfsuite.sdk import Call


class Timed(NamedTuple):
    call: Call
    renew: Callable[[], None] | None = None  # It prepares the next call, and is not timed.


def with_set_up(set_up: Callable[[], Call], tear_down: Callable[[], None]) -> Timed:
    """Time a call that uses up what `set_up` has made for it, starting with a new set-up."""
    calls = _SingleUse(set_up, tear_down)
    return Timed(calls.call, calls.renew)


class _SingleUse:
    # With no __dict__, nothing looks into it for inputs that a call changes, as these calls may.
    __slots__ = ("_ready", "_set_up", "_tear_down")

    def __init__(self, set_up: Callable[[], Call], tear_down: Callable[[], None]) -> None:
        self._set_up, self._tear_down = set_up, tear_down
        self._ready = [set_up()]

    def renew(self) -> None:
        if not self._ready:
            self._tear_down()
            self._ready.append(self._set_up())

    def call(self) -> Any:
        self.renew()  # This does nothing, unless a probe has made a call of its own.
        return self._ready.pop()()
