"""Compares runs that were not measured together: results files, or a file and a ref."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from perfsuite.base.log import log
from perfsuite.comparing.command import command_for_files
from perfsuite.comparing.request import Request, SideRequest
from perfsuite.comparing.setup.alone import Alone
from perfsuite.comparing.stored_cases import StoredCases
from perfsuite.environments.checkouts import Checkouts
from perfsuite.errors import UsageError, suggest
from perfsuite.matrix.case import Case
from perfsuite.matrix.expression import parse_expression
from perfsuite.matrix.metrics import find_metric
from perfsuite.measuring.provenance import collect_provenance
from perfsuite.measuring.recording import matrix_facts
from perfsuite.results.comparison import Comparison, PackageChange
from perfsuite.results.read import read_run
from perfsuite.results.records import CaseResult, Run
from perfsuite.verdict.stored import scores
from perfsuite.verdict.whole import judge_whole


def compare_with_files(request: Request) -> Comparison:
    warnings: list[str] = []
    sides = (request.base, request.head)
    files = {side.ref: _read(side, warnings) for side in sides if side.is_file}
    errors = list(_partial_files(files))
    matches = parse_expression(request.expression)
    wanted = {case.id for run in files.values() for case in run.cases if matches([case.id])}
    cases: dict[str, Case] = {}
    if live := next((side for side in sides if not side.is_file), None):
        with request.checkouts() as checkouts:
            files[live.ref], cases, known = _measure(live, request, checkouts)
        wanted = (wanted - known) | set(cases)
        warnings += checkouts.warnings
    elif request.tags:
        raise UsageError("results files have no tags. Select cases with -k.")
    base, head = (files[side.ref] for side in sides)
    stored = {name for run in (base, head) for case in run.cases for name in case.metrics}
    for name in request.also_gate:
        if name not in stored and not find_metric(name):
            raise UsageError(f"--gate names {name}, which is not known. {suggest(name, stored)}")
    pairs = StoredCases(base, head, cases, request)
    judged = pairs.judge(wanted)
    results = [side for case in judged for side in (case.base, case.head) if side]
    if unjudged := sorted({name for result in results for name in scores(result)}):
        warnings.append(f"not judged, as their units are no cost: {', '.join(unjudged)}")
    comparison = Comparison(
        base=request.base.label(base.commit),
        head=request.head.label(head.commit),
        false_alarm_rate=request.false_alarm_rate,
        tests=pairs.tests,
        gate=list(request.also_gate),
        packages=_package_changes([(c.base, c.head) for c in judged if c.base and c.head]),
        command=command_for_files(request),
        errors=errors,
        warnings=warnings + _caveats(base, head),
        cases=judged,
    )
    return judge_whole(comparison)


def _read(side: SideRequest, warnings: list[str]) -> Run:
    if side != SideRequest(side.ref, is_file=True):
        raise UsageError(f"{side.ref} is already measured, so its environment cannot be changed")
    return read_run(Path(side.ref), warnings.append)


def _partial_files(files: Mapping[str, Run]) -> Iterator[str]:
    """Name each file that is only part of a run. The same shard of two runs is allowed."""
    shards = [run.shard for run in files.values()]
    for name, run in files.items():
        if not run.complete:
            yield f"{name} is from a run that did not finish. Continue it with --resume."
        if run.shard and run.shard.count > 1 and shards != [run.shard] * 2:
            yield f"{name} is shard {run.shard.index}/{run.shard.count}. Merge the shards first."


def _measure(
    wanted: SideRequest, request: Request, checkouts: Checkouts
) -> tuple[Run, dict[str, Case], set[str]]:
    """Measure one ref. Return the run, its cases, and the ids of all the cases in its matrix."""
    alone = Alone(wanted, checkouts)
    tree, matrix = alone.tree, alone.matrix
    cases = [request.adjust(case) for case in request.select(matrix)]
    request.check_gate(cases)
    results = []
    for number, case in enumerate(cases, 1):
        log.info(f"[{number}/{len(cases)}] {case.id}")
        results.append(alone.measure(case).model_copy(update={"artifacts": {}}))
    provenance = collect_provenance(checkouts.matrix_folder, checkouts.host.cache_dir).model_dump()
    provenance.update(matrix=matrix_facts(matrix))
    if tree.commit:
        provenance.update(commit=tree.commit, dirty=False)
    run = Run(**provenance, cases=results)
    return run, {case.id: case for case in cases}, {case.id for case in matrix.cases}


def _caveats(base: Run, head: Run) -> list[str]:
    caveats = [
        "the sides were not measured together: any drift of the machine is in these ratios, "
        "and outputs were not compared"
    ]
    shared = [key for key in base.machine if key in head.machine]
    if differing := [key for key in shared if base.machine[key] != head.machine[key]]:
        details = "; ".join(
            f"{key}: {base.machine[key]} and {head.machine[key]}" for key in differing
        )
        caveats.append(f"the machines differ ({details})")
    return caveats


def _package_changes(pairs: list[tuple[CaseResult, CaseResult]]) -> list[PackageChange]:
    changes = {
        (package, version, after.versions[package])
        for before, after in pairs
        for package, version in before.versions.items()
        if after.versions.get(package, version) != version
    }
    return [PackageChange(name=name, base=old, head=new) for name, old, new in sorted(changes)]
