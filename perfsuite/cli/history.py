"""`perfsuite history`."""

from argparse import Namespace
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from perfsuite.base.log import log
from perfsuite.cli.common import stored_runs
from perfsuite.cli.report import present
from perfsuite.errors import CaseError, UsageError
from perfsuite.investigating.history import history_of
from perfsuite.investigating.trends import trends_of
from perfsuite.matrix.expression import parse_expression
from perfsuite.report.content import Content
from perfsuite.results.merges import StoredComparison, read_comparison
from perfsuite.results.series import read_series
from perfsuite.results.store import write_json
from perfsuite.verdict.change_points import SHORTEST_LEVEL
from perfsuite.verdict.exit_codes import ExitCode


def history(arguments: Namespace) -> ExitCode:
    paths = arguments.files or stored_runs(arguments)
    if missing := [path for path in paths if not path.is_file()]:
        raise UsageError(f"there is no file {missing[0]}")
    matches = parse_expression(arguments.k)
    wanted, runs = cache(lambda case_id: matches([case_id])), list[Path]()

    def comparisons() -> Iterator[StoredComparison]:
        """Yield them one at a time, as thousands would not fit in memory."""
        for path in paths:
            if comparison := read_comparison(path):
                yield comparison
            else:
                runs.append(path)

    merges, trends = trends_of(comparisons(), wanted, Path.cwd(), arguments.threshold)
    if arguments.check and runs:
        raise UsageError(f"--check takes only comparisons, and {runs[0]} cannot be read as one")
    series, commits = read_series(runs, wanted)
    found = history_of(series, commits, arguments.threshold)
    found = found.model_copy(update={"merges": merges, "trends": trends})
    write_json(arguments.json, found.model_dump())
    if not (series or trends or (merges and not arguments.k)):
        raise CaseError("these runs have measured none of the selected cases")
    if series and max(len(each.values) for each in series) < 2 * SHORTEST_LEVEL:
        log.warning(
            "a change can be found only among %d runs of a case, or more", 2 * SHORTEST_LEVEL
        )
    present(Content(history=found), arguments)
    creeps = arguments.check and any(each.verdict == "creep" for each in trends)
    return ExitCode.FAILED if creeps else ExitCode.PASSED
