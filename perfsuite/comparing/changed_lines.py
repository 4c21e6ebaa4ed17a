"""The lines of a Python file that a change has touched, and which of them can run."""

import ast
import difflib
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType

from perfsuite.base.text import decode_text


def lines_of(path: Path) -> list[str]:
    try:
        return decode_text(path.read_bytes()).split("\n")
    except OSError:
        return []


def edits(old: Sequence[str], new: Sequence[str]) -> Iterator[range]:
    """Yield the numbers of each stretch of new lines. A deletion is an empty one, at its place."""
    for kind, _, _, start, end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if kind != "equal":
            yield range(start + 1, end + 1)


def changed_statements(old: Path, new: Path) -> dict[int, frozenset[int]]:
    """Map each changed line of code to the lines of its statement, any of which shows that it ran.

    Python reports no line that holds only a constant or a bracket, so statements are the unit.
    """
    lines = lines_of(new)
    changed = {number for stretch in edits(lines_of(old), lines) for number in stretch}
    try:
        tree = ast.parse(new.read_bytes())
        runnable = set(_runnable(compile(tree, new.name, "exec", dont_inherit=True)))
    except (OSError, SyntaxError, ValueError, RecursionError):  # perhaps for a newer Python
        return {number: frozenset([number]) for number in changed if _has_code(lines, number)}
    found: dict[int, frozenset[int]] = {}
    for node in ast.walk(tree):  # Inner statements come later, and so have the last word.
        if (own := frozenset(_own_lines(node))) & runnable:
            found |= {number: own for number in own & changed if _has_code(lines, number)}
    return found


def _has_code(lines: Sequence[str], number: int) -> bool:
    return lines[number - 1].strip()[:1] not in ("", "#")


def _runnable(code: CodeType) -> Iterator[int]:
    yield from filter(None, (line for _, _, line in code.co_lines()))
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from _runnable(inner)


def _own_lines(node: ast.AST) -> range:
    """Give a statement's lines, up to the block that it opens, and none for a docstring."""
    match node:
        case ast.Expr(value=ast.Constant()):
            return range(0)
        case ast.match_case(pattern=first, body=[inner, *_]):
            return range(first.lineno, max(first.lineno + 1, _first_line(inner)))
        case ast.Match():
            return range(node.lineno, (node.subject.end_lineno or node.lineno) + 1)
        case ast.stmt() | ast.ExceptHandler():
            block = getattr(node, "body", None)
            end = _first_line(block[0]) if block else (node.end_lineno or node.lineno) + 1
            return range(_first_line(node), max(node.lineno + 1, end))
    return range(0)


def _first_line(node: ast.stmt | ast.ExceptHandler) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
