"""What several subcommands do alike."""

import shutil
import sys
from argparse import Namespace
from pathlib import Path

from perfsuite.base.locations import MATRIX_NAME, find_matrix, results_dir
from perfsuite.cli.outputs import guard_outputs
from perfsuite.errors import CaseError, UsageError
from perfsuite.matrix.case import Case, Matrix
from perfsuite.matrix.load import load_matrix
from perfsuite.matrix.select import select
from perfsuite.report.terminal import printable


def matrix_path(arguments: Namespace) -> Path:
    path: Path | None = arguments.matrix or find_matrix(Path.cwd())
    if path is None:
        raise UsageError(
            f"there is no {MATRIX_NAME} in {Path.cwd()} or above it. "
            "Run `perfsuite init`, or name one with --matrix FILE."
        )
    return path.relative_to(Path.cwd()) if path.parent == Path.cwd() else path


def selected_cases(arguments: Namespace) -> tuple[Matrix, list[Case]]:
    matrix = load_matrix(matrix_path(arguments))
    cases = select(
        matrix, expression=arguments.expression, tags=arguments.tags, everything=arguments.all
    )
    return matrix, cases


def empty_selection(matrix: Matrix) -> CaseError:
    if not matrix.cases:
        return CaseError(
            f"nothing was measured: {matrix.path} has no cases. Add a [[matrix]] block."
        )
    return CaseError(
        f"nothing was measured: the selection matches none of the {len(matrix.cases)} cases. "
        "`perfsuite list --all` shows them."
    )


def say(text: str) -> None:
    """Progress goes to standard error, and leaves standard output to the report."""
    print(printable(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    say(f"warning: {text}")


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def stored_runs(arguments: Namespace) -> list[Path]:
    """Oldest first."""
    matrix = arguments.matrix or find_matrix(Path.cwd())
    folder = results_dir(matrix.parent if matrix else Path.cwd())
    # Names start with the second at which a run began.
    paths = sorted(
        folder.glob("*.json"), key=lambda p: (p.name.partition("-")[0], p.stat().st_mtime_ns)
    )
    if not paths:
        raise UsageError(f"there is no stored run in {folder}. Use `perfsuite run`, or name files.")
    guard_outputs(arguments, paths)
    return paths
