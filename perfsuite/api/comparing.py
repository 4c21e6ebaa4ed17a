"""`compare`: HEAD against a base."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfsuite.api.live import LiveComparison
from perfsuite.api.outcome import recorded, saved
from perfsuite.api.selection import AnyPath, Words, as_list, as_path, as_quantity, empty_selection
from perfsuite.base.locations import find_matrix
from perfsuite.base.log import log
from perfsuite.base.units import PERCENT, SECONDS
from perfsuite.comparing.request import Request, SideRequest
from perfsuite.comparing.stored import compare_with_files
from perfsuite.environments.environment import find_interpreter
from perfsuite.environments.git import find_commit
from perfsuite.environments.side import Overrides
from perfsuite.errors import CaseError, UsageError
from perfsuite.masking import remember_secrets_in, remember_variables
from perfsuite.matrix.case import Matrix
from perfsuite.matrix.load import matrix_of_one
from perfsuite.measuring.resume import interrupted
from perfsuite.results.comparison import Comparison
from perfsuite.results.outputs import guard_outputs
from perfsuite.results.read import is_results_file
from perfsuite.results.store import ComparisonWriter, claim_output, write_json
from perfsuite.verdict.judge import DEFAULT_FALSE_ALARM_RATE


@dataclass(frozen=True)
class Side:
    """One side of a comparison, with what it changes in every engine's environment."""

    ref: AnyPath = "."  # a git ref, "." for the working tree, or a results file
    requires: Words = field(default=(), kw_only=True)
    python: AnyPath | None = field(default=None, kw_only=True)
    env: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    build: str | None = field(default=None, kw_only=True)


def compare(
    base: Side | AnyPath,
    head: Side | AnyPath = ".",
    *,
    matrix: Matrix | AnyPath | None = None,
    command: Words = (),
    k: str = "",
    tags: Words = (),
    all_cases: bool = False,
    threshold: float | str | None = None,
    gate: Words = (),
    time_budget: float | str | None = None,
    false_alarm_rate: float | str | None = None,
    alternate: str | None = None,
    explain: bool = False,
    skip_untouched: bool = False,
    fail_fast: bool = False,
    shard: tuple[int, int] | None = None,
    durations: AnyPath | None = None,
    resume: bool = False,
    json: AnyPath | None = None,
    cache_dir: AnyPath | None = None,
) -> Comparison:
    """Say whether `head` is slower, bigger or wrong. Each side reads its own copy of the matrix.

    With a `command`, that is the only case, and no matrix is read.
    """
    if command and matrix:
        raise UsageError("give a command or a matrix, and not both")
    words = command if isinstance(command, str) else list(command)
    table = {"kind": "command", "command": words}
    given = matrix_of_one(Path.cwd(), "command", table) if words else None
    rate = as_quantity("false_alarm_rate", false_alarm_rate, PERCENT) or DEFAULT_FALSE_ALARM_RATE
    matrix_path = matrix.path if isinstance(matrix, Matrix) else as_path(matrix)
    folder = matrix_path.parent if matrix_path else Path.cwd()
    request = Request(
        base=_marking_files(side_request(base, "base"), folder),
        head=_marking_files(side_request(head, "head"), folder),
        matrix=matrix_path,
        given=given,
        cache_dir=as_path(cache_dir),
        expression=k,
        tags=as_list(tags),
        everything=all_cases,
        threshold=as_quantity("threshold", threshold, PERCENT),
        also_gate=as_list(gate),
        alternate=alternate,
        false_alarm_rate=rate,
        time_budget=as_quantity("time_budget", time_budget, SECONDS),
        explain=explain,
        skip_untouched=skip_untouched,
        fail_fast=fail_fast,
    )
    output, timings = as_path(json), as_path(durations)
    guard_outputs(
        {"json": output},
        [request.base.ref, request.head.ref, timings, request.matrix or find_matrix(Path.cwd())],
    )
    if resume and output is None:
        raise UsageError("--resume continues the file that --json names")
    earlier = interrupted(output) if resume else None
    if not isinstance(earlier, Comparison):
        earlier = None
        claim_output(output)
    if request.base.is_file or request.head.is_file:
        if shard or resume or explain or skip_untouched:
            flags = "--skip-untouched, --shard, --resume and --explain"
            raise UsageError(f"{flags} need two sides that can be run")
        found = compare_with_files(request)
        return saved(found, lambda record: write_json(output, record.model_dump()))
    with request.checkouts() as checkouts:
        return _compare_live(LiveComparison(request, checkouts), shard, timings, earlier, output)


def _compare_live(
    live: LiveComparison,
    shard: tuple[int, int] | None,
    durations: Path | None,
    earlier: Comparison | None,
    output: Path | None,
) -> Comparison:
    cases = live.take_shard(shard, durations)
    kept = live.resume(earlier) if earlier else []
    writer = ComparisonWriter(output, live.record(False, kept))

    def work() -> None:
        for outcome in live.run(cases):
            writer.add(live.record(False, [outcome]))
            log.info("  %s: %s", outcome.id, outcome.verdict)

    comparison = recorded(work, live.record, writer.finish)
    # A waiver may cover the removal of the last cases.
    if not live.cases and all(case.verdict != "accepted" for case in comparison.cases):
        error = empty_selection(live.matrix)
        vars(error)["record"] = comparison
        raise error
    return comparison


def side_request(given: Side | AnyPath, name: str) -> SideRequest:
    side = given if isinstance(given, Side) else Side(given)
    variables = {key: str(value) for key, value in side.env.items()}
    remember_variables(variables)
    remember_secrets_in([*as_list(side.requires), side.build])
    try:
        python = find_interpreter(str(side.python), Path.cwd()) if side.python else None
    except CaseError as error:
        raise UsageError(f"--{name}-python: {error}") from None
    # Workers start elsewhere, so a path must not stay relative.
    requires = [
        str(Path(item).absolute())
        if ("/" in item or item.endswith(".whl")) and Path(item).exists()
        else item
        for item in as_list(side.requires)
    ]
    overrides = Overrides(python, tuple(requires), variables)
    return SideRequest(str(side.ref), overrides, side.build)


def _marking_files(side: SideRequest, folder: Path) -> SideRequest:
    """Mark a side that is a file. A ref wins over a namesake file that holds no results."""
    path = Path(side.ref)
    if path.is_fifo() or is_results_file(path):
        return replace(side, is_file=True)
    may_be_file = side.ref.endswith(".json") or path.is_file()
    return replace(side, is_file=may_be_file and not find_commit(folder, side.ref))
