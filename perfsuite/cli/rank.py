"""`perfsuite rank`."""

from argparse import Namespace

from perfsuite.base.locations import cache_dir
from perfsuite.cli.common import empty_selection, say, selected_cases, terminal_width
from perfsuite.comparing import ranking
from perfsuite.environments.environment import Side
from perfsuite.errors import CaseError
from perfsuite.host.host import Host
from perfsuite.report.ranking import ranking_markdown, ranking_text
from perfsuite.results.comparison import CaseComparison, Comparison
from perfsuite.results.store import claim_output, write_json, write_text
from perfsuite.verdict.exit_codes import ExitCode


def rank(arguments: Namespace) -> ExitCode:
    matrix, selected = selected_cases(arguments)
    if arguments.json:
        claim_output(arguments.json)
    if not selected:
        raise empty_selection(matrix)
    cases = [case for case in selected if case.engine != case.reference]
    if not cases:
        raise CaseError("every selected case is its own reference. Give its block a second engine.")
    host = Host(cache_dir(arguments.cache_dir), say)
    outcomes: list[CaseComparison] = []
    try:
        for outcome in ranking.rank(cases, Side.of(matrix), host):
            outcomes.append(outcome)
            say(f"[{len(outcomes)}/{len(cases)}] {outcome.id}")
    finally:
        record = Comparison(cases=outcomes, complete=len(outcomes) == len(cases))
        write_json(arguments.json, record.model_dump())
        write_text(arguments.markdown, ranking_markdown(outcomes))
        print(ranking_text(outcomes, width=terminal_width()))
    sides = [side for outcome in outcomes for side in (outcome.base, outcome.head) if side]
    measured = any(outcome.metrics for outcome in outcomes)
    failed = any(side.status == "error" for side in sides)
    return ExitCode.PASSED if measured and not failed else ExitCode.NOT_MEASURED
