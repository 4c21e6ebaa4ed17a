"""Compares runs that were not measured together: results files, or a file and a ref."""

from collections.abc import Callable, Mapping
from pathlib import Path

from perfsuite.errors import UsageError
from perfsuite.matrix.case import Case
from perfsuite.matrix.expression import parse_expression
from perfsuite.matrix.tables import Settings
from perfsuite.results.comparison import CaseComparison, Comparison, PackageChange
from perfsuite.results.read import read_run
from perfsuite.results.records import CaseResult, Run
from perfsuite.runner.compare.checkouts import Checkouts
from perfsuite.runner.compare.request import Request, SideRequest
from perfsuite.runner.measure import measure
from perfsuite.runner.provenance import collect_provenance
from perfsuite.runner.rig import Rig
from perfsuite.verdict.cases import compare_stored, conclude, gated_metrics, has_run
from perfsuite.verdict.judge import Plan


def compare_with_files(
    request: Request, checkouts: Callable[[], Checkouts], rig: Rig
) -> Comparison:
    """`checkouts` is asked for only if a side is not a file."""
    warnings: list[str] = []
    sides = (request.base, request.head)
    files = {side.ref: _read(side, warnings) for side in sides if side.is_file}
    matches = parse_expression(request.expression)
    wanted = {case.id for run in files.values() for case in run.cases if matches([case.id])}
    cases: dict[str, Case] = {}
    if live := next((side for side in sides if not side.is_file), None):
        source = checkouts()
        files[live.ref], cases, known = _measure(live, request, source, rig)
        wanted = (wanted - known) | set(cases)
        warnings += source.warnings
    elif request.tags:
        raise UsageError("results files have no tags. Select cases with -k.")
    base, head = (files[side.ref] for side in sides)
    before, after = ({c.id: c for c in run.cases if c.id in wanted} for run in (base, head))
    return Comparison(
        base=request.base.label(base.commit),
        head=request.head.label(head.commit),
        false_alarm_rate=request.false_alarm_rate,
        packages=_package_changes(before, after),
        warnings=warnings + _caveats(base, head),
        cases=_judge(before, after, cases, request, head_is_complete=head.complete),
    )


def _read(side: SideRequest, warnings: list[str]) -> Run:
    if side != SideRequest(side.ref):
        raise UsageError(f"{side.ref} is already measured, so its environment cannot be changed")
    run = read_run(Path(side.ref), warnings.append)
    if not run.complete:
        warnings.append(f"{side.ref} is from a run that did not finish")
    return run


def _measure(
    wanted: SideRequest, request: Request, checkouts: Checkouts, rig: Rig
) -> tuple[Run, dict[str, Case], set[str]]:
    """The run, its cases, and the ids of all the cases in its matrix."""
    tree = checkouts.tree(wanted.ref)
    matrix = tree.read_matrix()
    cases = [request.adjust(case) for case in request.select(matrix)]
    side = checkouts.side(tree, matrix, wanted.overrides, wanted.build or matrix.defaults.build)
    results = []
    for number, case in enumerate(cases, 1):
        rig.progress(f"[{number}/{len(cases)}] {case.id}")
        results.append(measure(case, side, rig).model_copy(update={"artifacts": {}}))
    provenance = collect_provenance(side.users_root).model_dump()
    if tree.commit:
        provenance.update(commit=tree.commit, dirty=False)
    run = Run(**provenance, cases=results)
    return run, {case.id: case for case in cases}, {case.id for case in matrix.cases}


def _judge(
    before: Mapping[str, CaseResult],
    after: Mapping[str, CaseResult],
    cases: Mapping[str, Case],
    request: Request,
    *,
    head_is_complete: bool,
) -> list[CaseComparison]:
    gates = {}
    for name, base in before.items():
        if has_run(base) and has_run(after.get(name)):
            chosen = cases[name].gated if name in cases else None
            gate = gated_metrics(base, chosen or request.also_gate)
            gates[name] = [metric for metric in gate if chosen is None or metric in chosen]
    plan = Plan(max(1, sum(map(len, gates.values()))), request.false_alarm_rate, sequential=False)
    judged = []
    for name in {**after, **before}:
        old, new = before.get(name), after.get(name)
        if new is None and not head_is_complete:
            judged.append(conclude(old, None, "error", "HEAD's run ended before this case"))
            continue
        settings = cases[name].settings if name in cases else Settings()
        threshold = request.threshold or (new and new.threshold) or settings.threshold
        outcome = compare_stored(
            old,
            new,
            gate=gates.get(name, []),
            threshold=threshold,
            memory_floor=settings.memory_floor,
            plan=plan,
        )
        if old and old.threshold and threshold > old.threshold and not request.threshold:
            outcome = outcome.model_copy(update={"notes": ["HEAD's matrix has loosened threshold"]})
        judged.append(outcome)
    return judged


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


def _package_changes(
    before: Mapping[str, CaseResult], after: Mapping[str, CaseResult]
) -> list[PackageChange]:
    changes = {
        (package, version, after[name].versions[package])
        for name in before.keys() & after.keys()
        for package, version in before[name].versions.items()
        if after[name].versions.get(package, version) != version
    }
    return [PackageChange(name=name, base=old, head=new) for name, old, new in sorted(changes)]
