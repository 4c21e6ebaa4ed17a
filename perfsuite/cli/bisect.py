"""`perfsuite bisect`."""

from argparse import Namespace
from functools import partial

from perfsuite.api import searching
from perfsuite.api.selection import selected
from perfsuite.cli.common import conclude, selection
from perfsuite.cli.streams import show
from perfsuite.environments.git import run_git
from perfsuite.results.bisection import Bisection
from perfsuite.results.store import claim_output, write_json
from perfsuite.verdict.exit_codes import ExitCode, bisect_exit_code


def bisect(arguments: Namespace) -> ExitCode:
    matrix, cases = selected(**selection(arguments))
    claim_output(arguments.json)

    def present(found: Bisection) -> None:
        lines = [
            run_git(matrix.root, "log", "-1", "--format=%H %s", commit)
            for commit in ([found.commit] if found.commit else found.candidates)
        ]
        summary = f"{found.id}: {found.reason}" if found.id else found.reason
        try:
            show("\n".join([*lines, summary, f"Comparisons: {len(found.steps)}"]))
        finally:
            write_json(arguments.json, found.model_dump())

    names = ("good", "bad", "build", "threshold", "gate", "cache_dir")
    given = {name: getattr(arguments, name) for name in names}
    return conclude(partial(searching.bisect, matrix, cases, **given), present, bisect_exit_code)
