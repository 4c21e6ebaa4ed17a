"""`perfsuite run` and `perfsuite check`."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

from perfsuite.cli.common import (
    empty_selection,
    say,
    selected_cases,
    terminal_width,
    warn,
)
from perfsuite.locations import cache_dir
from perfsuite.matrix.case import Case
from perfsuite.report.terminal import progress_line, run_report
from perfsuite.results.records import CaseResult
from perfsuite.results.store import claim_output
from perfsuite.runner.check import Checker
from perfsuite.runner.environment import Side
from perfsuite.runner.measure import measure
from perfsuite.runner.provenance import collect_provenance
from perfsuite.runner.recording import open_run
from perfsuite.runner.resume import finished_results
from perfsuite.runner.rig import Rig
from perfsuite.runner.shards import take_shard
from perfsuite.verdict.exit_codes import ExitCode, run_exit_code


def run(arguments: Namespace) -> ExitCode:
    return _each_case(arguments, lambda side, rig: partial(measure, side=side, rig=rig))


def check(arguments: Namespace) -> ExitCode:
    return _each_case(arguments, lambda side, rig: Checker(side, rig).check)


def _each_case(
    arguments: Namespace, start: Callable[[Side, Rig], Callable[[Case], CaseResult]]
) -> ExitCode:
    matrix, cases = selected_cases(arguments)
    if arguments.json:
        claim_output(arguments.json)
    if not cases:
        raise empty_selection(matrix)
    rig = Rig(cache_dir(arguments.cache_dir), lambda text: say(f"  {text}"))
    with rig.lock.shared():
        provenance = collect_provenance(matrix.root)
    cases, shard = take_shard(cases, arguments.shard, arguments.durations, warn)
    provenance = provenance.model_copy(update={"shard": shard})
    finished = finished_results(matrix.root, provenance, cases, warn) if arguments.resume else {}
    writer = open_run(matrix, provenance, copy_to=arguments.json, warn=warn)
    results: list[CaseResult] = []
    outcome_of = start(Side.of(matrix), rig)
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
