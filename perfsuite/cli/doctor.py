"""`perfsuite doctor`."""

import dataclasses
from argparse import Namespace
from contextlib import closing

from perfsuite.api.selection import empty_selection, selected
from perfsuite.base.log import log
from perfsuite.base.units import BYTES, format_quantity
from perfsuite.cli.common import selection
from perfsuite.cli.gpu_doctor import gpu_doctor
from perfsuite.cli.streams import show
from perfsuite.environments.side import SideSetup
from perfsuite.host.gpu.devices import all_gpus
from perfsuite.host.host import Host
from perfsuite.host.machine import describe_machine, platform_caveat
from perfsuite.matrix.case import Case
from perfsuite.measuring.doctor import measure_noise, probe_cases
from perfsuite.results.store import write_json
from perfsuite.verdict.exit_codes import ExitCode, run_exit_code


def doctor(arguments: Namespace) -> ExitCode:
    if arguments.gpu:
        return gpu_doctor(arguments)
    matrix, cases = selected(**selection(arguments))
    if not cases:
        raise empty_selection(matrix)
    with closing(Host(arguments.cache_dir)) as host:
        return _examine(cases, SideSetup.of(matrix), host, arguments)


def _examine(cases: list[Case], side: SideSetup, host: Host, arguments: Namespace) -> ExitCode:
    machine = describe_machine()
    memory = format_quantity(machine["memory"], BYTES)
    show(f"Machine: {machine.get('cpu')}, {machine['cores']} cores, {memory}, {machine['system']}")
    show(f"GPUs:    {', '.join(machine.get('gpus', [])) or all_gpus('nvidia') or 'none'}")
    show(f"Cache:   {host.cache_dir}")
    noise = measure_noise(host)
    show(
        f"Noise:   fixed work varied by {noise.spread:.1%} (p10 to p90) "
        f"and drifted by {noise.drift:.1%}\n"
    )
    if machine.get("governor", "performance") != "performance":
        log.warning(
            f"the CPU governor is {machine['governor']!r}; 'performance' gives steadier times"
        )
    if caveat := platform_caveat():
        log.warning(caveat)
    kinds = {case.engine.name: case.engine.kind for case in cases}
    results = []
    for result in probe_cases(cases, side, host):
        results.append(result)
        kind = kinds[result.engine]
        version = f" ({kind} {result.versions[kind]})" if kind in result.versions else ""
        lines = [f"{result.status:8} {result.workload} on {result.engine}{version}"]
        lines += filter(None, [result.reason, *result.notes])
        show(f"\n{'':9}".join(lines))
    write_json(
        arguments.json,
        {
            "format": 1,
            "machine": machine,
            "noise": dataclasses.asdict(noise),
            "cases": [result.model_dump() for result in results],
        },
    )
    return run_exit_code({result.status for result in results})
