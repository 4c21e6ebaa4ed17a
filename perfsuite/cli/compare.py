"""`perfsuite compare`."""

import time
from argparse import Namespace
from contextlib import ExitStack, closing
from pathlib import Path

from perfsuite.base.locations import cache_dir
from perfsuite.base.variables import GGML_LIBRARY_VARIABLE
from perfsuite.cli.common import empty_selection, matrix_path, say, warn
from perfsuite.cli.report import present
from perfsuite.comparing.request import Request, SideRequest
from perfsuite.comparing.scheduler import Scheduler
from perfsuite.comparing.stored import compare_with_files
from perfsuite.environments.checkouts import Checkouts
from perfsuite.environments.environment import Overrides, find_interpreter
from perfsuite.errors import CaseError, UsageError
from perfsuite.host.host import Host
from perfsuite.measuring.shards import take_shard
from perfsuite.report.content import Content
from perfsuite.results.comparison import Comparison
from perfsuite.results.read import read_any
from perfsuite.results.store import claim_output, write_json
from perfsuite.verdict.exit_codes import ExitCode, compare_exit_code
from perfsuite.verdict.judge import DEFAULT_FALSE_ALARM_RATE

# The JSON file is rewritten as cases are decided, but not so often that it costs real time.
_WORK_PER_SAVE = 50


def compare(arguments: Namespace) -> ExitCode:
    request = _request(arguments)
    host = Host(cache_dir(arguments.cache_dir), say)
    earlier = _interrupted(arguments.json) if arguments.resume else None
    if arguments.json and earlier is None:
        claim_output(arguments.json)
    with ExitStack() as stack:

        def checkouts() -> Checkouts:
            return stack.enter_context(closing(Checkouts(matrix_path(arguments), host)))

        if request.base.is_file or request.head.is_file:
            if arguments.shard or arguments.resume or arguments.explain:
                raise UsageError("--shard, --resume and --explain need two sides that can be run")
            comparison = compare_with_files(request, checkouts, host)
            _present(comparison, arguments)
        else:
            live = Scheduler(request, checkouts(), host)
            request.check_gate(live.cases)
            if earlier:
                live.resume(earlier, warn)
            comparison = _compare_live(live, arguments)
    return compare_exit_code(comparison, strict=arguments.strict)


def _interrupted(path: Path | None) -> Comparison | None:
    if path is None:
        raise UsageError("--resume continues the file that --json names")
    earlier = read_any(path, warn) if path.is_file() else None
    return earlier if isinstance(earlier, Comparison) and not earlier.complete else None


def _compare_live(live: Scheduler, arguments: Namespace) -> Comparison:
    output: Path | None = arguments.json
    if not live.cases:
        comparison = live.record(complete=True)
        _present(comparison, arguments)
        if any(case.verdict == "accepted" for case in comparison.cases):
            return comparison  # a waiver covers the removal of the last cases
        raise empty_selection(live.matrix)
    cases, live.shard = take_shard(live.cases, arguments.shard, arguments.durations, warn)
    complete, next_save = False, 0.0
    try:
        for outcome in live.run(cases, live.plan(live.cases)):  # the plan covers every shard
            say(f"  {outcome.id}: {outcome.verdict}")
            if output and output.is_file() and (start := time.monotonic()) >= next_save:
                write_json(output, live.record(complete=False).model_dump())
                next_save = start + (time.monotonic() - start) * _WORK_PER_SAVE
        complete = True
    finally:
        comparison = live.record(complete=complete)
        _present(comparison, arguments)
    return comparison


def _present(comparison: Comparison, arguments: Namespace) -> None:
    write_json(arguments.json, comparison.model_dump())
    present(Content(comparison), arguments)


def _request(arguments: Namespace) -> Request:
    rate = arguments.false_alarm_rate or DEFAULT_FALSE_ALARM_RATE
    if rate > 0.5:
        raise UsageError("--false-alarm-rate may be 50% at most")
    return Request(
        base=_side(arguments, "base"),
        head=_side(arguments, "head"),
        expression=arguments.expression,
        tags=arguments.tags,
        everything=arguments.all,
        threshold=arguments.threshold,
        also_gate=arguments.gate,
        alternate=arguments.alternate,
        false_alarm_rate=rate,
        time_budget=arguments.time_budget,
        explain=arguments.explain,
    )


def _side(arguments: Namespace, name: str) -> SideRequest:
    given = vars(arguments)
    python = given[f"{name}_python"]
    try:
        python = python and find_interpreter(python, Path.cwd())
    except CaseError as error:
        raise UsageError(f"--{name}-python: {error}") from None
    # Workers start elsewhere, so a path must not stay relative.
    requires = [
        str(Path(item).absolute())
        if ("/" in item or item.endswith(".whl")) and Path(item).exists()
        else item
        for item in given[f"{name}_with"]
    ]
    variables = dict(given[f"{name}_env"])
    if library := given[f"{name}_ggml"]:
        if not (library.is_file() or any(library.rglob("libggml.*"))):
            raise UsageError(f"--{name}-ggml: there is no libggml in {library}")
        variables[GGML_LIBRARY_VARIABLE] = str(library.absolute())
    overrides = Overrides(python, tuple(requires), variables)
    return SideRequest(given[name], overrides, given[f"{name}_build"] or arguments.build)
