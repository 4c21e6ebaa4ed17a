"""A session that also gives every node's outputs, to find the first that is wrong."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfsuite.sdk import CaseError, Tensors, import_library

if TYPE_CHECKING:
    from perfsuite.tracing.steps import Steps


class ExposedSession:
    """Stands in for a session. An output that is exposed cannot be fused away."""

    def __init__(self, path: Path, open_session: Callable[[bytes], Any], steps: "Steps") -> None:
        onnx = import_library("onnx", extra="onnxruntime", error=CaseError)
        model = onnx.load(path, load_external_data=False)
        self._nodes, self._steps = list(model.graph.node), steps
        self._own = [each.name for each in model.graph.output]
        inner = [
            name for node in self._nodes for name in node.output if name and name not in self._own
        ]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
        self._session = open_session(model.SerializeToString())
        self._names = [*self._own, *inner]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def get_outputs(self) -> Sequence[Any]:
        return list(self._session.get_outputs()[: len(self._own)])

    def run(self, names: Sequence[str], feed: Tensors) -> list[Any]:
        values = dict(zip(self._names, self._session.run(self._names, feed), strict=True))
        makers: dict[str, int] = {}
        for node in self._nodes if self._steps.is_recording else ():
            uses = [makers[name] for name in node.input if name in makers]
            given = {name: values[name] for name in node.output if name}
            if node.op_type != "Constant":
                step = self._steps.add(node.name or node.output[0], node.op_type, given, uses)
                makers |= dict.fromkeys(given, step)
        return [values[name] for name in names]
