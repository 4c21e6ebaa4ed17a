"""Shows each layer's time and outputs, for `--explain`."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from perfsuite.engines.openvino.compiled import CompiledModel
from perfsuite.sdk import Node, Profiler

_COMPUTE_NOTHING = ("Parameter", "Constant", "Result")


class LayerProfiler(Profiler):
    """OpenVINO gives each layer's mean over all its runs, so a run's time is a change in a sum."""

    def __init__(self, loaded: Mapping[str, CompiledModel]) -> None:
        super().__init__()
        self._sums: dict[Node, float] = {}
        for stage, part in loaded.items():
            part.after_call = partial(self._read, stage, part)

    def _read(self, stage: str, part: CompiledModel, request: Any) -> None:
        means: dict[Node, float] = defaultdict(float)
        for layer in request.profiling_info:
            if seconds := layer.real_time.total_seconds():
                means[Node(stage, layer.node_name, layer.node_type)] += seconds
        for node, mean in means.items():
            earlier = self._sums.get(node, mean * (part.runs - 1))
            self._sums[node] = mean * part.runs
            self.add(node, max(0, self._sums[node] - earlier))


class ExposedModel(CompiledModel):
    """Also gives every node's outputs, to find the first that is wrong. None is then fused."""

    def __init__(self, model: Any, compile_model: Callable[[Any], Any], steps: Any) -> None:
        self._steps = steps
        self._nodes = [
            node for node in model.get_ordered_ops() if node.get_type_name() not in _COMPUTE_NOTHING
        ]

        def compile_exposed(model: Any) -> Any:
            ports = [model.add_outputs(node.outputs()) for node in self._nodes]
            self._places = [[model.get_result_index(port) for port in each] for each in ports]
            return compile_model(model)

        super().__init__(model, compile_exposed)
        self.after_call = self._record

    def _record(self, request: Any) -> None:
        makers: dict[str, int] = {}
        for node, places in zip(self._nodes, self._places, strict=True):
            if self._steps.is_recording:
                sources = (each.get_node().get_name() for each in node.input_values())
                uses = [makers[name] for name in sources if name in makers]
                given = [request.get_output_tensor(place).data for place in places]
                step = self._steps.add(node.friendly_name, node.get_type_name(), given, uses)
                makers[node.get_name()] = step
