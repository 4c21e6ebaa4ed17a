"""`perfsuite report`."""

from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from perfsuite.cli.common import stored_runs, terminal_width
from perfsuite.cli.streams import show
from perfsuite.errors import UsageError
from perfsuite.matrix.expression import parse_expression
from perfsuite.report.content import Content
from perfsuite.results.bisection import Bisection
from perfsuite.results.comparison import Comparison
from perfsuite.results.history import History
from perfsuite.results.read import read_any
from perfsuite.results.records import Record, Run
from perfsuite.results.store import write_json, write_text
from perfsuite.verdict.exit_codes import ExitCode


def report(arguments: Namespace) -> ExitCode:
    paths = arguments.files or stored_runs(arguments)[-1:]
    matches = parse_expression(arguments.k)
    content = Content.of(list(map(_reportable, paths)), lambda name: matches([name]))
    if arguments.csv:
        from perfsuite.report.csv_file import append_csv

        append_csv(arguments.csv, content, columns=arguments.columns)
    present(content, arguments)
    if arguments.annotate:
        from perfsuite.report.annotations import annotations

        print("\n".join(annotations(content)))
    return ExitCode.PASSED


def _reportable(path: Path) -> Run | Comparison | History:
    if isinstance(document := read_any(path), Bisection):
        found = " ".join(filter(None, [document.commit, document.id, document.reason]))
        raise UsageError(f"{path} is a bisection, which has no report. It found: {found}")
    return document


def present(content: Content, arguments: Namespace, *, as_json: Record | None = None) -> None:
    """Write every output that can be written, and then raise if one could not."""
    with ExitStack() as outputs:
        if arguments.html:
            from perfsuite.report.page import page

            outputs.callback(lambda: write_text(arguments.html, page(content)))
        if arguments.markdown:
            from perfsuite.report.comment import comment

            outputs.callback(lambda: write_text(arguments.markdown, comment(content)))
        outputs.callback(lambda: show(content.text(width=terminal_width())))
        if as_json:
            write_json(arguments.json, as_json.model_dump())
