"""What several subcommands do alike."""

import shutil
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from perfsuite.base.locations import find_matrix, results_dir
from perfsuite.cli.arguments import check_files
from perfsuite.cli.live_display import live_display
from perfsuite.cli.streams import say
from perfsuite.errors import ResultsError, UsageError
from perfsuite.verdict.exit_codes import ExitCode

R = TypeVar("R")


def selection(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("matrix", "k", "tags", "all_cases")}


def conclude(
    work: Callable[[], R], present: Callable[[R], object], judge: Callable[[R], ExitCode]
) -> ExitCode:
    """Show what was found however the work ends. A failed write never hides a failed verdict."""
    failure: BaseException | None = None
    try:
        with live_display():
            record = work()
    except BaseException as error:
        if "record" not in vars(error):
            raise
        record, failure = vars(error)["record"], error
    try:
        present(record)
    except (ResultsError, BrokenPipeError) as error:
        failure = failure or error
    code = judge(record)
    if code and isinstance(failure, ResultsError | BrokenPipeError):
        say(f"perfsuite: {failure}")
    elif failure:
        raise failure
    return code


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def stored_runs(arguments: Namespace) -> list[Path]:
    """List the files of the stored runs, oldest first."""
    matrix = arguments.matrix or find_matrix(Path.cwd())
    folder = results_dir(matrix.parent if matrix else Path.cwd())
    # Names start with the second at which a run began.
    paths = sorted(
        folder.glob("*.json"), key=lambda p: (p.name.partition("-")[0], p.stat().st_mtime_ns)
    )
    if not paths:
        raise UsageError(f"there is no stored run in {folder}. Use `perfsuite run`, or name files.")
    check_files(arguments, paths)
    return paths
