"""Records what each step of one call gives: nodes, torch modules and the user's functions."""

from __future__ import annotations

import math
import sys
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from types import FrameType
from typing import Any

from perfsuite.base.leaves import is_numpy_array
from perfsuite.base.tensors import is_torch_tensor, to_numpy
from perfsuite.tracing.source import PLAIN, USER, Source, function_at

_MOST_STEPS, _MOST_OF_A_FUNCTION = 5000, 8
_MOST_VALUES, _MOST_ELEMENTS, _DEEPEST = 8, 2**13, 3  # of one step


@dataclass
class _Open:
    """A function or module that has been entered."""

    name: str
    op: str
    frame: FrameType | None
    uses: list[int]
    within: list[int] = field(default_factory=list)


class Steps:
    """Each step has its `name`, `op` and `values`, the steps that it `uses`, and those `within` it.

    They are in the order in which they ended. A step's arrays are thinned, and are in `arrays`.
    """

    def __init__(self, root: Path) -> None:
        self.found: list[dict[str, Any]] = []
        self.arrays: dict[str, dict[str, Any]] = {}
        self.is_recording = False
        self._source = Source(root)
        self._open: list[_Open] = []
        self._makers: dict[int, tuple[weakref.ref[Any], int, str]] = {}  # by an array's id
        self._module_names: dict[int, str] = {}
        self._entries: Counter[str] = Counter()

    def add(self, name: str, op: str, result: object, uses: Iterable[int] = (), **more: Any) -> int:
        """Record a step that has ended, and return its number."""
        number, values = len(self.found), []
        if number >= _MOST_STEPS:
            return -1
        for value in islice(_values(result), _MOST_VALUES):
            if is_torch_tensor(value) or is_numpy_array(value):
                values.append({"array": (key := str(len(self.arrays))), "shape": [*value.shape]})
                self.arrays[key] = {"array": _thinned(value)}
                self._makers[id(value)] = weakref.ref(value), number, key
            else:
                values.append({"value": value})
        self.found.append({"name": name, "op": op, "values": values, "uses": [*uses], **more})
        if self._open:
            self._open[-1].within.append(number)
        return number

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as stack:
            if torch := sys.modules.get("torch"):
                hooks = torch.nn.modules.module
                stack.enter_context(hooks.register_module_forward_pre_hook(self._enter_module))
                stack.enter_context(hooks.register_module_forward_hook(self._leave_module))
                if "torch._dynamo" in sys.modules:  # A compiled graph has no modules.
                    stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.callback(sys.setprofile, sys.getprofile())
            self.is_recording = True
            sys.setprofile(self._on_event)
            yield

    def _on_event(self, frame: FrameType, event: str, result: object) -> None:
        code, latest = frame.f_code, self._open[-1] if self._open else None
        if event == "return" and latest and latest.frame is frame and latest.op == PLAIN:
            self._leave(result)
        elif event == "call" and self._source.owner_of(code.co_filename) == USER:
            if latest and latest.frame is None and code.co_name == "forward":
                latest.frame = frame
            elif code.co_name.isidentifier():
                name = function_at(code.co_filename, code.co_firstlineno)[0]
                self._entries[name] += 1
                if self._entries[name] <= _MOST_OF_A_FUNCTION:
                    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
                    self._enter(name, PLAIN, [frame.f_locals.get(each) for each in names], frame)

    def _enter_module(self, module: Any, arguments: Any) -> None:
        if id(module) not in self._module_names:
            top = type(module).__name__
            self._module_names |= {id(e): name or top for name, e in module.named_modules()}
        self._enter(self._module_names[id(module)], type(module).__name__, arguments, None)

    def _leave_module(self, module: Any, arguments: Any, result: object) -> None:
        while self._open and self._open[-1].name != self._module_names[id(module)]:
            self._open.pop()  # a module within it that has raised
        if self._open:
            self._leave(result)

    def _enter(
        self, name: str, op: str, arguments: Iterable[object], frame: FrameType | None
    ) -> None:
        """An argument that no step has given is the caller's own work, and so a step of its."""
        uses, own = [], []
        for value in islice(_values(list(arguments)), _MOST_VALUES):
            if (maker := self._maker(value)) is None:
                own.append(value)
            else:
                uses.append(maker)
        if own and self._open:
            caller = self._open[-1]
            uses.append(self.add(caller.name, caller.op, own, before=name, **self._place(caller)))
        self._open.append(_Open(name, op, frame, uses))

    def _leave(self, result: object) -> None:
        left = self._open.pop()
        self.add(left.name, left.op, result, left.uses, within=left.within, **self._place(left))

    def _maker(self, value: object) -> int | None:
        """Give the step that has made an array, unless that has been changed in place since."""
        reference, number, key = self._makers.get(id(value), (None, 0, ""))
        is_same = reference is not None and reference() is value
        return (
            number
            if is_same and _thinned(value).tobytes() == self.arrays[key]["array"].tobytes()
            else None
        )

    def _place(self, step: _Open) -> dict[str, Any]:
        frame = step.frame
        return (
            {"place": self._source.place(frame.f_code.co_filename, frame.f_lineno)} if frame else {}
        )


def _values(value: object, depth: int = 0) -> Iterator[Any]:
    """Yield the arrays, numbers and texts. Other objects, such as models, are not looked into."""
    if is_torch_tensor(value) or is_numpy_array(value):
        if _is_plain_array(value):
            yield value
    elif isinstance(value, str):
        yield value[:_MOST_ELEMENTS]
    elif isinstance(value, int | float):
        yield value
    elif isinstance(value, list | tuple) and depth and set(map(type, value)) <= {int, float, str}:
        yield list(value[:_MOST_ELEMENTS])
    elif isinstance(value, list | tuple | Mapping) and depth < _DEEPEST:
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _values(item, depth + 1)


def _is_plain_array(value: Any) -> bool:
    if is_torch_tensor(value):
        return str(value.layout) == "torch.strided" and not (value.is_quantized or value.is_meta)
    return value.dtype.kind in "fiub"


def _thinned(array: Any) -> Any:
    """An odd stride goes through all the columns of a matrix whose width is a power of two."""
    stride = math.prod(array.shape) // _MOST_ELEMENTS | 1
    return to_numpy(array.reshape(-1)[::stride]).copy()
