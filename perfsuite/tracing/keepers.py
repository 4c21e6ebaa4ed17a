"""Finds the lines that keep memory. An allocator knows only which line has asked for it."""

from __future__ import annotations

import gc
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sized
from types import FrameType
from typing import Any

from perfsuite.tracing.source import USER, Source, Spot

_CONTAINERS = frozenset({list, dict, set, deque, defaultdict, OrderedDict, bytearray})
_CALLS = 4
_MOST_WATCHED = 100


def lines_that_keep(call: Callable[[], object], source: Source) -> list[Spot]:
    """List the user's lines at which a call adds to a container that every call adds to."""
    watched = _growing(call)
    found: dict[Spot, None] = {}
    lengths, latest = list(map(len, watched)), Spot(None, 0, None)

    def on_event(frame: FrameType, event: str, _: object) -> Any:
        nonlocal lengths, latest
        if source.owner_of(frame.f_code.co_filename) != USER:
            return None
        before, lengths = lengths, list(map(len, watched))
        if latest.file and any(map(int.__gt__, lengths, before)):
            found[latest] = None
        latest = _line_in(frame.f_back if event == "return" else frame, source)
        return on_event

    earlier = sys.gettrace()
    sys.settrace(on_event if watched else None)
    try:
        call()
    finally:
        sys.settrace(earlier)
    return list(found)


def _growing(call: Callable[[], object]) -> list[Sized]:
    tracked = gc.get_objects()
    # The collector does not track a dict that holds only numbers, texts or arrays.
    containers = {
        id(e): e for e in (*tracked, *gc.get_referents(*tracked)) if type(e) in _CONTAINERS
    }
    del tracked
    lengths = [(each, len(each)) for each in containers.values()]
    for _ in range(_CALLS):
        call()
    return [each for each, before in lengths if len(each) >= before + _CALLS][:_MOST_WATCHED]


def _line_in(frame: FrameType | None, source: Source) -> Spot:
    while frame and source.owner_of(frame.f_code.co_filename) != USER:
        frame = frame.f_back
    return Spot(frame.f_code.co_filename, frame.f_lineno, None) if frame else Spot(None, 0, None)
