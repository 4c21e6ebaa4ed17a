"""`perfsuite run` and `perfsuite check`."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

from perfsuite.api import running
from perfsuite.api.outcome import exit_code
from perfsuite.cli.common import conclude, selection, terminal_width
from perfsuite.cli.streams import show
from perfsuite.report.repeating import REPEAT, repeating
from perfsuite.report.terminal import run_report
from perfsuite.results.records import Run
from perfsuite.verdict.exit_codes import ExitCode


def run(arguments: Namespace) -> ExitCode:
    return _report(partial(running.run, resume=arguments.resume), arguments)


def check(arguments: Namespace) -> ExitCode:
    return _report(partial(running.check, explain=arguments.explain), arguments)


def _report(function: Callable[..., Run], arguments: Namespace) -> ExitCode:
    given = {key: getattr(arguments, key) for key in ("shard", "durations", "json", "cache_dir")}
    return conclude(
        partial(function, **selection(arguments), **given),
        partial(_show, arguments=arguments),
        exit_code,
    )


def _show(run: Run, arguments: Namespace) -> None:
    show(f"\n{run_report(run.cases, width=terminal_width())}\nResults: {run.path}")
    if failed := [case.id for case in run.cases if case.status in ("failed", "error")]:
        words = [arguments.handler.rpartition(":")[2], *["--all"] * arguments.all_cases]
        words += [word for tag in arguments.tags for word in ("--tag", tag)]
        words += ["--matrix", str(arguments.matrix)] * bool(arguments.matrix)
        show(f"\n{REPEAT}\n  {repeating(words, failed, [case.id for case in run.cases])}")
