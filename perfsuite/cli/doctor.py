"""`perfsuite doctor`."""

import dataclasses
from argparse import Namespace

from perfsuite.base.locations import cache_dir
from perfsuite.base.metrics import BYTES
from perfsuite.base.units import format_quantity
from perfsuite.cli.common import empty_selection, selected_cases, warn
from perfsuite.environments.environment import Side
from perfsuite.host.gpu.devices import all_gpus
from perfsuite.host.host import Host
from perfsuite.measuring.doctor import measure_noise, probe_cases
from perfsuite.measuring.provenance import describe_machine, platform_caveat
from perfsuite.report.terminal import printable
from perfsuite.results.store import write_json
from perfsuite.verdict.exit_codes import ExitCode, run_exit_code


def doctor(arguments: Namespace) -> ExitCode:
    matrix, cases = selected_cases(arguments)
    if not cases:
        raise empty_selection(matrix)
    host = Host(cache_dir(arguments.cache_dir), print)
    machine = describe_machine()
    memory = format_quantity(machine["memory"], BYTES)
    print(f"Machine: {machine.get('cpu')}, {machine['cores']} cores, {memory}, {machine['system']}")
    print(f"GPUs:    {', '.join(machine.get('gpus', [])) or all_gpus('nvidia') or 'none'}")
    print(f"Cache:   {host.cache_dir}")
    noise = measure_noise(host)
    print(
        f"Noise:   fixed work varied by {noise.spread:.1%} (p10 to p90) "
        f"and drifted by {noise.drift:.1%}\n"
    )
    if machine.get("governor", "performance") != "performance":
        warn(f"the CPU governor is {machine['governor']!r}; 'performance' gives steadier times")
    if caveat := platform_caveat():
        warn(caveat)
    kinds = {case.engine.name: case.engine.kind for case in cases}
    results = []
    for result in probe_cases(cases, Side.of(matrix), host):
        results.append(result)
        kind = kinds[result.engine]
        version = f" ({kind} {result.versions[kind]})" if kind in result.versions else ""
        lines = [f"{result.status:8} {result.workload} on {result.engine}{version}"]
        lines += filter(None, [result.reason, *result.notes])
        print(printable(f"\n{'':9}".join(lines)), flush=True)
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
