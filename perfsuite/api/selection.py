"""From the arguments that the API's functions share to a matrix and its cases."""

import os
from collections.abc import Iterable
from pathlib import Path

from perfsuite.base.units import parse_quantity
from perfsuite.errors import CaseError, UsageError
from perfsuite.matrix import load
from perfsuite.matrix.case import Case, Matrix
from perfsuite.matrix.select import select

AnyPath = str | os.PathLike[str]
Words = str | Iterable[str]


def load_matrix(path: AnyPath | None = None) -> Matrix:
    """Read and expand a matrix file: by default, the nearest perfsuite.toml."""
    return load.load_matrix(load.matrix_path(as_path(path)))


def selected(
    matrix: Matrix | AnyPath | None, k: str, tags: Words, all_cases: bool
) -> tuple[Matrix, list[Case]]:
    loaded = matrix if isinstance(matrix, Matrix) else load_matrix(matrix)
    return loaded, select(loaded, expression=k, tags=as_list(tags), everything=all_cases)


def empty_selection(matrix: Matrix) -> CaseError:
    if not matrix.cases:
        return CaseError(
            f"nothing was measured: {matrix.path} has no cases. Add a [[matrix]] block."
        )
    return CaseError(
        f"nothing was measured: the selection matches none of the {len(matrix.cases)} cases. "
        "`perfsuite list --all` shows them."
    )


def as_path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)


def as_list(words: Words) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def as_quantity(name: str, given: float | str | None, unit: str) -> float | None:
    """Read text as a matrix would, and a number as seconds or as a share of 1."""
    try:
        if isinstance(given, str):
            return parse_quantity(given, unit)
        if given is not None and not 0 < given < float("inf"):
            raise ValueError(f"{given!r} must be finite and above zero.")
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None
    return given
