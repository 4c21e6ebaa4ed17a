"""`perfsuite rank`."""

from argparse import Namespace
from contextlib import ExitStack

from perfsuite.api import searching
from perfsuite.api.selection import selected
from perfsuite.cli.common import conclude, selection, terminal_width
from perfsuite.cli.streams import show
from perfsuite.report.content import Content
from perfsuite.report.ranking import ranking_markdown, ranking_text
from perfsuite.results.comparison import Comparison
from perfsuite.results.store import claim_output, write_text
from perfsuite.verdict.exit_codes import ExitCode, rank_exit_code


def rank(arguments: Namespace) -> ExitCode:
    matrix, cases = selected(**selection(arguments))
    claim_output(arguments.json)

    def present(ranking: Comparison) -> None:
        with ExitStack() as outputs:
            outputs.callback(lambda: write_text(arguments.markdown, ranking_markdown(ranking.jobs)))
            if arguments.html:
                from perfsuite.report.page import page

                outputs.callback(lambda: write_text(arguments.html, page(Content(ranking))))
            show(ranking_text(ranking.jobs, width=terminal_width()))

    flags = {name: getattr(arguments, name) for name in ("by", "json", "cache_dir")}
    return conclude(lambda: searching.rank(matrix, cases, **flags), present, rank_exit_code)
