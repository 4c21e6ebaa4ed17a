"""Each module's own time in prefill and in decode.

By hooks, as torch.profiler takes far longer to sort a generation's events than to generate.
"""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any

from perfsuite.base.streaming import LISTENER
from perfsuite.sdk import Call
from perfsuite.sdk.profiler import Node, Profiler

_OUTSIDE = ("generate", "the loop around the model")


class PhaseProfiler(Profiler):
    def __init__(
        self, root: Any, synchronize: Callable[[], None] | None, *, compiled: bool
    ) -> None:
        super().__init__()
        self._synchronize = synchronize
        self._phase, self._running, self._since = "prefill", [_OUTSIDE], 0.0
        # Hooks inside a compiled module would change what is compiled.
        for name, module in [("", root)] if compiled else root.named_modules():
            self._watch(module, (name or "forward", type(module).__name__))

    def profile(self, call: Call) -> None:
        self._phase, self._since = "prefill", perf_counter()
        before = LISTENER.set(self._on_tokens)
        try:
            call()
        finally:
            LISTENER.reset(before)
        self._charge()

    def _on_tokens(self, count: int) -> None:
        self._charge()
        self._phase = "decode"

    def _charge(self) -> None:
        """The time since the last charge, to the innermost module."""
        if self._synchronize:
            self._synchronize()
        seconds = perf_counter() - self._since
        self.add(Node(self._phase, *self._running[-1]), seconds)
        self._since = perf_counter()

    def _watch(self, module: Any, label: tuple[str, str]) -> None:
        def enter(*_: object) -> None:
            self._charge()
            self._running.append(label)

        def leave(*_: object) -> None:
            self._charge()
            self._running.pop()

        module.register_forward_pre_hook(enter)
        module.register_forward_hook(leave)
