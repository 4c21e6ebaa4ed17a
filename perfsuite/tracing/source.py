"""Tells the user's code from libraries, and turns amounts by line into a profile's rows."""

from __future__ import annotations

import ast
import linecache
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

USER, LIBRARY, OURS = "user", "library", "perfsuite"
PLAIN = "Python"  # in place of a library call
IMPORT = "import "

_PACKAGE = Path(__file__).parents[1]
_MOST_LINES = 20


class Spot(NamedTuple):
    """A line of the user's, and the library call under it."""

    file: str | None  # None outside the user's code
    line: int
    library_call: str | None


Stack = Sequence[tuple[str, int]]  # each frame's file and line, the outermost first


class Source:
    """The code of one side. Names have no folder or line, as those differ between the sides."""

    def __init__(self, root: Path) -> None:
        self._top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
        self.owner_of = cache(self._find_owner)

    def spot_of(self, stack: Stack) -> Spot:
        """Give the innermost line of the user's, and the import, layer or call under it."""
        own = [n for n, (file, _) in enumerate(stack) if self.owner_of(file) == USER]
        below = stack[own[-1] + 1 :] if own else stack
        calls = [
            function_at(*e)[0] for e in below if self.owner_of(e[0]) == LIBRARY and e[0][0] != "<"
        ]
        imported = [IMPORT + each.partition(".")[0] for each in calls if each.endswith("<module>")]
        layers = [
            each for each in calls if each.endswith(".forward") and not each.startswith("torch.")
        ]
        call = next(iter([*imported, *layers[-1:], *(calls if own else calls[-1:])]), None)
        return Spot(*stack[own[-1]], call) if own else Spot(None, 0, call)

    def place(self, file: str, line: int) -> dict[str, Any]:
        """Describe a line of the user's, as a cause does."""
        return {
            "file": Path(file).relative_to(self._top).as_posix(),
            "span": function_at(file, line)[1],
            "line": line,
            "source": linecache.getline(file, line).strip()[:200],
        }

    def rows(self, amounts: Mapping[Spot, Sequence[float]]) -> list[dict[str, Any]]:
        """Add up each function's lines. An import has a row of its own, wherever it stands."""
        groups: dict[str, list[Spot]] = defaultdict(list)
        for spot in amounts:
            is_its_own = spot.file is None or (spot.library_call or "").startswith(IMPORT)
            name = spot.library_call if is_its_own else function_at(str(spot.file), spot.line)[0]
            if name:
                groups[name].append(spot)
        return [self._row(name, spots, amounts) for name, spots in groups.items()]

    def _row(
        self, name: str, spots: list[Spot], amounts: Mapping[Spot, Sequence[float]]
    ) -> dict[str, Any]:
        # By the mean, as the line that makes a few calls slow has a median of nothing.
        largest = sorted(spots, key=lambda spot: -fmean(amounts[spot]))
        lines = [
            self.place(spot.file, spot.line)
            | {"op": spot.library_call or PLAIN, "seconds": fmean(amounts[spot])}
            for spot in largest[:_MOST_LINES]
            if spot.file
        ]
        return {
            "stage": "",
            "name": name,
            "op": largest[0].library_call or PLAIN,
            "shapes": "",
            "seconds": list(map(sum, zip(*(amounts[spot] for spot in spots), strict=True))),
            "code": {"lines": lines},
        }

    def _find_owner(self, name: str) -> str:
        file = Path(name)
        if file.is_relative_to(_PACKAGE):
            return OURS
        if not file.is_relative_to(self._top):
            return LIBRARY
        has_a_python = Path(sys.base_prefix).is_relative_to(self._top)
        is_installed = "-packages" in str(file.relative_to(self._top)) or (
            has_a_python and file.is_relative_to(sys.base_prefix)
        )
        return LIBRARY if is_installed else USER


@cache
def function_at(file: str, line: int) -> tuple[str, list[int]]:
    """Name the function that holds a line, and give its first and last lines.

    A library's goes by its package, as the modules within one are seldom what the user wrote.
    """
    path, installed = Path(file), file.partition("-packages/")[2]
    module = path.parent.name if path.stem == "__init__" else path.stem
    holders = [each for each in _definitions(file) if each[1] <= line <= each[2]]
    inner = ".".join(name for name, _, _, _ in holders)
    is_a_function = any(each[3] for each in holders)
    name = f"{Path(installed).parts[0].removesuffix('.py') if installed else module}."
    if not is_a_function:
        return name + "<module>", [line, line]
    return name + inner, [holders[-1][1], holders[-1][2]]


@cache
def _definitions(file: str) -> list[tuple[str, int, int, bool]]:
    """List the classes and functions, outer ones first, with whether each is a function."""
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    except (SyntaxError, ValueError):
        return []
    return [
        (
            each.name,
            min(e.lineno for e in (each, *each.decorator_list)),
            each.end_lineno or each.lineno,
            type(each) is not ast.ClassDef,
        )
        for each in nodes
        if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
    ]
