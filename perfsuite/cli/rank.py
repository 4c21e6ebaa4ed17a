"""`perfsuite rank`."""

from argparse import Namespace

from perfsuite.api import searching
from perfsuite.api.selection import selected
from perfsuite.cli.common import conclude, selection, terminal_width
from perfsuite.cli.streams import show
from perfsuite.report.ranking import ranking_markdown, ranking_text
from perfsuite.results.comparison import Comparison
from perfsuite.results.store import claim_output, write_text
from perfsuite.verdict.exit_codes import ExitCode, rank_exit_code


def rank(arguments: Namespace) -> ExitCode:
    matrix, cases = selected(**selection(arguments))
    claim_output(arguments.json)

    def present(ranking: Comparison) -> None:
        try:
            show(ranking_text(ranking.cases, width=terminal_width()))
        finally:
            write_text(arguments.markdown, ranking_markdown(ranking.cases))

    return conclude(
        lambda: searching.rank(matrix, cases, json=arguments.json, cache_dir=arguments.cache_dir),
        present,
        rank_exit_code,
    )
