"""`perfsuite report`."""

from argparse import Namespace

from perfsuite.cli.common import stored_runs, terminal_width, warn
from perfsuite.matrix.expression import parse_expression
from perfsuite.report.content import Content
from perfsuite.results.read import read_any
from perfsuite.results.store import write_text
from perfsuite.verdict.exit_codes import ExitCode


def report(arguments: Namespace) -> ExitCode:
    paths = arguments.files or stored_runs(arguments)[-1:]
    matches = parse_expression(arguments.expression)
    content = Content.of([read_any(path, warn) for path in paths], lambda name: matches([name]))
    if arguments.csv:
        from perfsuite.report.csv_file import append_csv

        append_csv(arguments.csv, content, columns=arguments.columns)
    present(content, arguments)
    if arguments.annotate:
        from perfsuite.report.annotations import annotations

        print("\n".join(annotations(content)))
    return ExitCode.PASSED


def present(content: Content, arguments: Namespace) -> None:
    print(content.text(width=terminal_width()))
    if arguments.markdown:
        from perfsuite.report.comment import comment

        write_text(arguments.markdown, comment(content))
    if arguments.html:
        from perfsuite.report.page import page

        write_text(arguments.html, page(content))
