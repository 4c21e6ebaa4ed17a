"""Which provider took which nodes. onnxruntime runs on the CPU whatever the others leave."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfsuite.engines.onnx_graph import Node, nodes_by_source
from perfsuite.engines.onnxruntime.options import PROVIDERS, SessionEngineOptions
from perfsuite.errors import CaseError
from perfsuite.sdk import Context

Assignment = Mapping[str, Counter[Node]]  # by provider

# On what Shape gives, onnxruntime keeps these on the CPU by design, as that is faster.
_ON_SHAPES = """
    Add Cast Concat ConstantOfShape Div Equal Expand Flatten Floor Gather Greater Identity Less Max
    Min Mod Mul Neg Not Range Reciprocal ReduceProd Reshape Shape Size Slice Split Sqrt Squeeze Sub
    Transpose Unsqueeze Where
"""


def assignment(session: Any) -> Assignment:
    """Empty where the release cannot tell."""
    found: dict[str, Counter[Node]] = defaultdict(Counter)
    for part in getattr(session, "get_provider_graph_assignment_info", list)():
        found[part.ep_name].update((node.name, node.op_type) for node in part.get_nodes())
    return dict(found)


def judge(
    taken: Assignment, name: str, model: Path, options: SessionEngineOptions, context: Context
) -> None:
    """Work on the CPU would be timed under the GPU's name, so it must be accepted by operator."""
    provider, on_gpu = PROVIDERS[options.provider], options.traits().gpu
    if not taken:
        if on_gpu:
            context.emit("note", "this onnxruntime cannot tell which nodes it left on the CPU")
        return
    others = {each: operators for each, operators in taken.items() if each != provider}
    if provider not in taken:
        raise CaseError(f"{provider} took no node of the {name}: {_spell_all(others)}")
    on_cpu = others.get(PROVIDERS["cpu"], Counter()) if on_gpu else Counter()
    work = _operators(on_cpu - _on_shapes(on_cpu, model))
    if left := {op: count for op, count in work.items() if op not in options.cpu_operators}:
        accepted = ", ".join(f'"{op}"' for op in sorted({*options.cpu_operators, *left}))
        raise CaseError(
            f"{provider} left nodes of the {name} on the CPU: {_spell(left)}. "
            f"If that is how it ships, give the engine cpu_operators = [{accepted}]."
        )
    if others:
        context.emit("note", f"{provider} left nodes of the {name}: {_spell_all(others)}")


def _on_shapes(on_cpu: Counter[Node], model: Path) -> Counter[Node]:
    """Pick the nodes whose inputs flow from a shape, and not from a call's data."""
    likely = Counter({node: n for node, n in on_cpu.items() if node[1] in _ON_SHAPES.split()})
    if not likely or model.suffix == ".ort":  # That format cannot be read.
        return likely
    on_shapes, on_data = nodes_by_source(model)
    if not any(operator in ("Shape", "Size") for _, operator in on_shapes):
        return Counter()
    # A node that the optimizer has made is in neither. Those that it serves are then judged.
    return Counter({n: min(c, on_shapes[n]) if n in on_data else c for n, c in likely.items()})


def _operators(nodes: Counter[Node]) -> Counter[str]:
    return Counter(operator for _, operator in nodes.elements())


def _spell_all(taken: Assignment) -> str:
    return "; ".join(f"{_spell(_operators(nodes))} to {each}" for each, nodes in taken.items())


def _spell(operators: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {op}" for op, count in sorted(operators.items()))
