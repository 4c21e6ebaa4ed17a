"""Finds each torch module's own time, which leaves out that of the modules that it calls."""

from collections.abc import Callable, Mapping
from pathlib import Path
from time import perf_counter
from typing import Any

from perfsuite.base.streaming import LISTENER
from perfsuite.sdk import Call, Node, Profiler
from perfsuite.sdk.profiler import spell_shapes

_OUTSIDE = ("generate", "the loop around the model")


class TorchProfiler(Profiler):
    """Profiles a forward pass with torch.profiler."""

    def __init__(self, modules: Mapping[str, Any], *, on_gpu: bool, compiled: bool) -> None:
        super().__init__()
        self._on_gpu = on_gpu
        self._compiled = compiled
        self._nodes: dict[str, Node] = {}  # by the label of their range
        for stage, root in modules.items():
            # Hooks inside a compiled module would change what is compiled.
            for name, module in [("", root)] if compiled else root.named_modules():
                own = name.removeprefix("model.") if len(modules) > 1 else name
                self._label(module, Node(stage, own or stage, type(module).__name__))

    def profile(self, call: Call) -> None:
        import torch

        with torch.profiler.profile() as self._profile:
            call()
            if self._on_gpu:
                torch.cuda.synchronize()
        for event in self._profile.events():
            on_host = event.device_type == torch.autograd.DeviceType.CPU
            owner = self._owner(event) if on_host else None
            if event.name in self._nodes and on_host:
                node = self._nodes[event.name]
            elif self._compiled and owner and not event.cpu_children:
                node = Node(owner.stage, event.name, "kernel")
            else:
                continue
            seconds = (event.device_time_total if self._on_gpu else event.cpu_time_total) / 1e6
            self.add(node, seconds)
            if owner:
                self.add(owner, -seconds)

    def save_traces(self, folder: Path) -> None:
        self._profile.export_chrome_trace(str(folder / "trace.json"))

    def _owner(self, event: Any) -> Node | None:
        while (event := event.cpu_parent) is not None:
            if event.name in self._nodes:
                return self._nodes[event.name]
        return None

    def _label(self, module: Any, node: Node) -> None:
        import torch

        label, ranges = f"{node.stage}: {node.name} ({node.op})", []

        def enter(_: Any, arguments: tuple[Any, ...]) -> None:
            if label not in self._nodes:
                shapes = spell_shapes(each.shape for each in arguments if torch.is_tensor(each))
                self._nodes[label] = node._replace(shapes=shapes)
            ranges.append(torch.profiler.record_function(label).__enter__())

        if not isinstance(module, torch.jit.ScriptModule):  # they take no hooks
            module.register_forward_pre_hook(enter)
            module.register_forward_hook(lambda *_: ranges.pop().__exit__(None, None, None))


class PhaseProfiler(Profiler):
    """Profiles a generation, keeping prefill apart from decode.

    It uses hooks, as torch.profiler takes far longer to sort the events than the model to generate.
    """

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
        """Add the time since the last charge to the innermost module."""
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
