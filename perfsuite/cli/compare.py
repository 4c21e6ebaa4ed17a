"""`perfsuite compare`."""

import inspect
from argparse import Namespace
from functools import partial

from perfsuite.api import comparing
from perfsuite.api.outcome import exit_code
from perfsuite.cli.common import conclude
from perfsuite.cli.report import present
from perfsuite.engines.ggml import LIBRARY_VARIABLE
from perfsuite.errors import UsageError
from perfsuite.report.content import Content
from perfsuite.verdict.exit_codes import ExitCode


def compare(arguments: Namespace) -> ExitCode:
    base, head = (_side(arguments, name) for name in ("base", "head"))
    # Any other option of the command is passed on under its own name.
    keys = inspect.signature(comparing.compare).parameters.keys() - {"base", "head"}
    given = {key: value for key, value in vars(arguments).items() if key in keys}
    return conclude(
        lambda: comparing.compare(base, head, **given),
        lambda comparison: present(Content(comparison), arguments),
        partial(exit_code, strict=arguments.strict),
    )


def _side(arguments: Namespace, name: str) -> comparing.Side:
    given = vars(arguments)
    variables = dict(given[f"{name}_env"])
    if library := given[f"{name}_ggml"]:
        if not (library.is_file() or any(library.rglob("libggml.*"))):
            raise UsageError(f"--{name}-ggml: there is no libggml in {library}")
        variables[LIBRARY_VARIABLE] = str(library.absolute())
    return comparing.Side(
        given[name],
        requires=given[f"{name}_with"],
        python=given[f"{name}_python"],
        env=variables,
        build=given[f"{name}_build"] or arguments.build,
    )
