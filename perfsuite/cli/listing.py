"""`perfsuite list` and `perfsuite schema`."""

import json
from argparse import Namespace

from perfsuite.api.selection import selected
from perfsuite.cli.common import selection
from perfsuite.cli.streams import say, show
from perfsuite.masking import mask
from perfsuite.verdict.exit_codes import ExitCode


def list_cases(arguments: Namespace) -> ExitCode:
    matrix, cases = selected(**selection(arguments))
    if arguments.json:
        from perfsuite.results.store import write_json

        listed = [
            {
                **case.identity(),
                "params": mask(dict(case.params)),
                "varied": mask(case.varied),
                "tags": sorted(case.tags),
            }
            for case in cases
        ]
        write_json(arguments.json, {"format": 1, "cases": listed})
    show("".join(f"{case.id}\n" for case in cases), end="")
    opt_in = set(matrix.defaults.opt_in_tags)
    hidden = sum(1 for case in matrix.cases if case.tags & opt_in)
    hint = f"; --all adds the {hidden} with an opt-in tag"
    asked = arguments.all_cases or arguments.tags
    say(f"{len(cases)} of {len(matrix.cases)} cases{hint if hidden and not asked else ''}")
    return ExitCode.PASSED


def print_schema(arguments: Namespace) -> ExitCode:
    from perfsuite.matrix.json_schema import json_schema

    show(json.dumps(json_schema(), indent=1))
    return ExitCode.PASSED
