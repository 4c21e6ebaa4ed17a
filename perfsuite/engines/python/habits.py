"""Notices what makes a callable's time mislead: a changed input, a cache, work left running."""

import contextlib
import functools
import inspect
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from types import CodeType
from typing import Any

from perfsuite.base.finishing import event_loop
from perfsuite.base.tensors import is_torch_tensor
from perfsuite.sdk.engine import Watcher

_MOST_INPUTS = 200
_DEPTH = 3
_SAMPLED_ELEMENTS = 64

_NO_WORK = 2e-6  # seconds; a few Python calls
_LITTLE_WORK = 50e-6
_REAL_WORK = 1e-3
_CACHE_GAIN = 20

_HANDOVER_SECONDS = 0.002
_WAITING_MODULES = ("threading", "thread", "queue", "selectors", "connection", "socket")


class Habits(Watcher):
    """Made before the first call, and shown the calls' results outside the timed section."""

    def __init__(self, call: object, inputs: Mapping[str, Any]) -> None:
        found = islice(_reachable({**inputs, "": call}, _DEPTH), _MOST_INPUTS)
        sampled = ((name, value, _sample(value)) for name, value in found)
        # One that starts empty or all zero is a buffer for results, and no input.
        self._inputs = [each for each in sampled if any(each[2])]
        self._busy_before = _busy()
        self._first: float | None = None
        self._fastest = float("inf")
        self._samples = 0
        self._changed: list[str] = []
        self._busy_after: list[set[object]] = []
        self._result_is_kept = False

    def observe(self, seconds: float, *, result_is_kept: bool) -> None:
        self._samples += 1
        if self._first is None:
            self._first = seconds
        else:
            self._fastest = min(self._fastest, seconds)
        self._result_is_kept = result_is_kept
        if self._samples <= 2:
            self._changed = [n for n, value, was in self._inputs if _sample(value) != was]
            if threading.active_count() > 1:
                time.sleep(_HANDOVER_SECONDS)
            self._busy_after.append(_busy() - self._busy_before)

    def notes(self) -> Iterator[str]:
        if self._changed:
            yield (
                f"the call changes {self._changed[0]!r}. If that is its input, later calls do "
                "other work than the first: give each call a copy"
            )
        if self._busy_after and all(self._busy_after):
            yield "the call leaves work running in the background, which is not timed"
        elif self.looks_cached():
            yield "the call looks cached: after the first, it takes too little time to do its work"

    def looks_cached(self) -> bool:
        if self._changed or (self._busy_after and all(self._busy_after)):
            return False  # Those explain a quick call better.
        first, later = self._first or 0, self._fastest
        gained = first > max(_REAL_WORK, _CACHE_GAIN * later)
        return later < _NO_WORK or (gained and (self._result_is_kept or later < _LITTLE_WORK))


def _reachable(named: Mapping[Any, Any], depth: int, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays and lists of plain values that a call can get at."""
    for key, value in islice(named.items(), _MOST_INPUTS):
        name = f"{prefix}{key}"
        if _is_array(value) or (type(value) is list and _sample(value)):
            yield name, value
        elif depth and type(value) in (dict, list, tuple):
            items = value if type(value) is dict else dict(enumerate(value[:_MOST_INPUTS]))
            yield from _reachable(items, depth - 1, f"{name}.")
        elif depth:
            yield from _reachable(_variables(value, is_the_call=not name), depth - 1)


def _variables(value: Any, *, is_the_call: bool) -> Mapping[str, Any]:
    if isinstance(value, functools.partial):
        arguments = {f"argument {n}": each for n, each in enumerate(value.args, 1)}
        return {"": value.func, **arguments, **value.keywords}
    if inspect.ismethod(value) or inspect.isbuiltin(value):
        owner = value.__self__
        return {} if inspect.ismodule(owner) else {"self": owner, **getattr(owner, "__dict__", {})}
    if not inspect.isfunction(value):
        return getattr(value, "__dict__", {}) if is_the_call else {}
    code = value.__code__
    found = {name: value.__globals__[name] for name in code.co_names if name in value.__globals__}
    arguments_last_first = code.co_varnames[: code.co_argcount][::-1]
    found |= zip(arguments_last_first, (value.__defaults__ or ())[::-1], strict=False)
    for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not bound yet
            found[name] = cell.cell_contents
    return found


def _is_array(value: Any) -> bool:
    # Not a memory map, which reading would pull into the peak memory.
    is_numpy = "numpy" in sys.modules and type(value) is sys.modules["numpy"].ndarray
    return (is_numpy and value.dtype.kind in "biufc") or is_torch_tensor(value)


def _sample(value: Any) -> list[Any]:
    """A few elements from all over it. Empty if they cannot be read."""
    try:
        if type(value) is list:
            items = value[:: len(value) // _SAMPLED_ELEMENTS + 1]
            return items if set(map(type, items)) <= {int, float, str} else []
        if is_torch_tensor(value):
            items = value.detach().view(-1)[:: value.numel() // _SAMPLED_ELEMENTS + 1].tolist()
        else:
            items = value.flat[:: value.size // _SAMPLED_ELEMENTS + 1].tolist()
    except RuntimeError:
        return []  # a tensor that is sparse, or has no flat view
    return [item if item == item else "NaN" for item in items]


def _busy() -> set[object]:
    """The other threads that are at work, and the event loop's unfinished tasks."""
    busy: set[object] = {
        thread
        for thread, frame in sys._current_frames().items()
        if thread != threading.get_ident() and not _waits_for_work(frame.f_code)
    }
    if event_loop.cache_info().currsize:
        busy |= sys.modules["asyncio"].all_tasks(event_loop())
    return busy


def _waits_for_work(innermost: CodeType) -> bool:
    # These modules' `run` is where a thread calls a built-in that it was given.
    return Path(innermost.co_filename).stem in _WAITING_MODULES and innermost.co_name != "run"
