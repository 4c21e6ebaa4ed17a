"""Which provider took which nodes. onnxruntime runs on the CPU whatever the others leave."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from perfsuite.engines.onnxruntime.options import PROVIDERS, SessionEngineOptions
from perfsuite.errors import CaseError
from perfsuite.sdk import Context

Assignment = Mapping[str, Counter[str]]  # the operators of each provider

# On what Shape gives, onnxruntime keeps these on the CPU by design, as that is faster.
_ON_SHAPES = """
    Add Cast Concat ConstantOfShape Div Equal Expand Flatten Floor Gather Greater Identity Less Max
    Min Mod Mul Neg Not Range Reciprocal ReduceProd Reshape Shape Size Slice Split Sqrt Squeeze Sub
    Transpose Unsqueeze Where
"""


def assignment(session: Any) -> Assignment:
    """Empty where the release cannot tell."""
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for part in getattr(session, "get_provider_graph_assignment_info", list)():
        found[part.ep_name].update(node.op_type for node in part.get_nodes())
    return dict(found)


def judge(taken: Assignment, name: str, options: SessionEngineOptions, context: Context) -> None:
    """Work on the CPU would be timed under the GPU's name, so it must be accepted by operator."""
    provider, on_gpu = PROVIDERS[options.provider], options.traits().gpu
    if not taken:
        if on_gpu:
            context.emit("note", "this onnxruntime cannot tell which nodes it left on the CPU")
        return
    others = {each: operators for each, operators in taken.items() if each != provider}
    if provider not in taken:
        raise CaseError(f"{provider} took no node of the {name}: {_spell_all(others)}")
    has_shapes = any(operators["Shape"] or operators["Size"] for operators in taken.values())
    excused = {*options.cpu_operators, *(_ON_SHAPES.split() if has_shapes else ())}
    on_cpu = others.get(PROVIDERS["cpu"], Counter())
    if on_gpu and (left := {op: count for op, count in on_cpu.items() if op not in excused}):
        accepted = ", ".join(f'"{op}"' for op in sorted({*options.cpu_operators, *left}))
        raise CaseError(
            f"{provider} left nodes of the {name} on the CPU: {_spell(left)}. "
            f"If that is how it ships, give the engine cpu_operators = [{accepted}]."
        )
    if others:
        context.emit("note", f"{provider} left nodes of the {name}: {_spell_all(others)}")


def _spell_all(taken: Assignment) -> str:
    return "; ".join(f"{_spell(operators)} to {each}" for each, operators in taken.items())


def _spell(operators: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {op}" for op, count in sorted(operators.items()))
