"""`perfsuite run` and `perfsuite check`."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

from perfsuite.base.locations import cache_dir
from perfsuite.cli.common import (
    empty_selection,
    say,
    selected_cases,
    terminal_width,
    warn,
)
from perfsuite.environments.environment import Side
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case
from perfsuite.measuring.check import Checker
from perfsuite.measuring.measure import measure
from perfsuite.measuring.provenance import collect_provenance
from perfsuite.measuring.recording import open_run
from perfsuite.measuring.resume import finished_results
from perfsuite.measuring.shards import take_shard
from perfsuite.report.terminal import progress_line, run_report
from perfsuite.results.records import CaseResult
from perfsuite.results.store import claim_output
from perfsuite.verdict.exit_codes import ExitCode, run_exit_code


def run(arguments: Namespace) -> ExitCode:
    return _each_case(arguments, lambda side, host: partial(measure, side=side, host=host))


def check(arguments: Namespace) -> ExitCode:
    return _each_case(arguments, lambda side, host: Checker(side, host).check)


def _each_case(
    arguments: Namespace, start: Callable[[Side, Host], Callable[[Case], CaseResult]]
) -> ExitCode:
    matrix, cases = selected_cases(arguments)
    if arguments.json:
        claim_output(arguments.json)
    if not cases:
        raise empty_selection(matrix)
    host = Host(cache_dir(arguments.cache_dir), lambda text: say(f"  {text}"))
    with host.lock.shared():
        provenance = collect_provenance(matrix.root)
    cases, shard = take_shard(cases, arguments.shard, arguments.durations, warn)
    provenance = provenance.model_copy(update={"shard": shard})
    finished = finished_results(matrix.root, provenance, cases, warn) if arguments.resume else {}
    writer = open_run(matrix, provenance, copy_to=arguments.json, warn=warn)
    results: list[CaseResult] = []
    outcome_of = start(Side.of(matrix), host)
    try:
        for number, case in enumerate(cases, 1):
            say(f"[{number}/{len(cases)}] {case.id}")
            results.append(writer.add(finished.get(case.id) or outcome_of(case)))
            say(f"  {progress_line(results[-1])}")
    finally:
        writer.finish(complete=len(results) == len(cases))
        print(f"\n{run_report(results, width=terminal_width())}\nResults: {writer.path}")
    if shard and not cases:
        return ExitCode.PASSED  # there are more shards than cases
    return run_exit_code({result.status for result in results})
