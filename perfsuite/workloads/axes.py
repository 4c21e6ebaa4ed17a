"""The sizes of named axes. Exporters name some by a formula, as in "past_length + length"."""

import ast
import operator
from collections.abc import Callable, Mapping

from perfsuite.errors import CaseError

_OPERATIONS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}
_LONGEST_FORMULA = 200


def names_in(axis: str) -> list[str]:
    """List the names in a formula. Any other axis is its own name."""
    nodes = ast.walk(formula) if (formula := _parse(axis)) else ()
    return list(dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name))) or [axis]


def size_of(axis: str, sizes: Mapping[str, object]) -> int | None:
    """None if `sizes` lacks a name."""
    if axis in sizes:
        size = sizes[axis]
        if type(size) is not int or size < 1:
            raise CaseError(f"params.{axis} sizes an axis, so {size!r} will not do")
        return size
    formula = _parse(axis)
    if formula is None or not sizes.keys() >= set(names_in(axis)):
        return None
    try:
        size = _evaluate(formula, sizes)
    except ZeroDivisionError:
        raise CaseError(f"the axis {axis!r} divides by zero") from None
    if size < 0:
        raise CaseError(f"with these params, the axis {axis!r} comes to {size}")
    return size


def _parse(axis: str) -> ast.expr | None:
    try:
        formula = (
            ast.parse(axis.strip(), mode="eval").body if len(axis) < _LONGEST_FORMULA else None
        )
    except (SyntaxError, ValueError):
        return None
    return formula if isinstance(formula, ast.BinOp) and _is_arithmetic(formula) else None


def _is_arithmetic(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return type(node.op) in _OPERATIONS and all(map(_is_arithmetic, (node.left, node.right)))
    return isinstance(node, ast.Name) or (
        isinstance(node, ast.Constant) and type(node.value) is int
    )


def _evaluate(node: ast.expr, sizes: Mapping[str, object]) -> int:
    if isinstance(node, ast.BinOp):
        return _OPERATIONS[type(node.op)](_evaluate(node.left, sizes), _evaluate(node.right, sizes))
    return size_of(node.id, sizes) or 0 if isinstance(node, ast.Name) else ast.literal_eval(node)
