"""From the arguments that the API's functions share to a matrix and its cases."""

import os
from collections.abc import Container, Iterable
from contextlib import closing
from functools import partial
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
    return listed(read_matrix(path))


def read_matrix(path: AnyPath | None) -> Matrix:
    """Read a matrix without running any of the project's code, and so with its families whole."""
    return load.load_matrix(load.matrix_path(as_path(path)))


def listed(matrix: Matrix, wanted: Container[str] | None = None) -> Matrix:
    """Replace the working tree's families by their members. Only a matrix that has any pays."""
    if not any(case.is_a_family for case in matrix.cases):
        return matrix
    from perfsuite.environments.side import SideSetup
    from perfsuite.host.host import Host
    from perfsuite.measuring.case_on_side import CaseOnSide
    from perfsuite.measuring.members import with_members

    with closing(Host()) as host:
        return with_members(matrix, lambda c: CaseOnSide(c, SideSetup.of(matrix), host), wanted)


def selected(
    matrix: Matrix | AnyPath | None, k: str, tags: Words, all_cases: bool
) -> tuple[Matrix, list[Case]]:
    read = matrix if isinstance(matrix, Matrix) else read_matrix(matrix)
    choose = partial(select, tags=as_list(tags), everything=all_cases)
    loaded = listed(read, {case.id for case in choose(read)})
    return loaded, choose(loaded, expression=k)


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
