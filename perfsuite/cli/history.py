"""`perfsuite history`."""

from argparse import Namespace
from functools import cache

from perfsuite.base.log import log
from perfsuite.cli.common import stored_runs
from perfsuite.cli.report import present
from perfsuite.errors import CaseError, UsageError
from perfsuite.investigating.history import history_of
from perfsuite.matrix.expression import parse_expression
from perfsuite.report.content import Content
from perfsuite.results.series import read_series
from perfsuite.results.store import write_json
from perfsuite.verdict.change_points import SHORTEST_LEVEL
from perfsuite.verdict.exit_codes import ExitCode


def history(arguments: Namespace) -> ExitCode:
    paths = arguments.files or stored_runs(arguments)
    if missing := [path for path in paths if not path.is_file()]:
        raise UsageError(f"there is no file {missing[0]}")
    matches = parse_expression(arguments.k)
    series, commits = read_series(paths, cache(lambda case_id: matches([case_id])))
    found = history_of(series, commits, arguments.threshold)
    write_json(arguments.json, found.model_dump())
    if not series:
        raise CaseError("these runs have measured none of the selected cases")
    if max(len(each.values) for each in series) < 2 * SHORTEST_LEVEL:
        log.warning(
            "a change can be found only among %d runs of a case, or more", 2 * SHORTEST_LEVEL
        )
    present(Content(history=found), arguments)
    return ExitCode.PASSED
