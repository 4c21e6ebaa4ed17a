"""`perfsuite bisect`."""

from argparse import Namespace

from perfsuite.base.locations import cache_dir
from perfsuite.cli.common import empty_selection, say, selected_cases
from perfsuite.comparing.bisect import Bisector
from perfsuite.comparing.request import Request, SideRequest
from perfsuite.environments.git import run_git
from perfsuite.host.host import Host
from perfsuite.report.terminal import printable
from perfsuite.results.store import claim_output, write_json
from perfsuite.verdict.exit_codes import ExitCode


def bisect(arguments: Namespace) -> ExitCode:
    matrix, cases = selected_cases(arguments)
    if arguments.json:
        claim_output(arguments.json)
    if not cases:
        raise empty_selection(matrix)
    request = Request(
        base=SideRequest(arguments.good, build=arguments.build),
        head=SideRequest(arguments.bad, build=arguments.build),
        threshold=arguments.threshold,
        also_gate=arguments.gate,
    )
    found = Bisector(matrix, request, Host(cache_dir(arguments.cache_dir), say)).run(cases)
    write_json(arguments.json, found.model_dump())
    lines = [
        run_git(matrix.root, "log", "-1", "--format=%H %s", commit)
        for commit in ([found.commit] if found.commit else found.candidates)
    ]
    summary = f"{found.id}: {found.reason}" if found.id else found.reason
    print(printable("\n".join([*lines, summary, f"Comparisons: {len(found.steps)}"])))
    if found.candidates or found.unmeasured:
        return ExitCode.NOT_MEASURED
    return ExitCode.INCONCLUSIVE if found.undecided else ExitCode.PASSED
