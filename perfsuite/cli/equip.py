"""`perfsuite equip`."""

import re
from argparse import Namespace

from perfsuite.cli.streams import show
from perfsuite.environments.environment import default_interpreter
from perfsuite.matrix.load import load_matrix, matrix_path
from perfsuite.scaffold.equip import equip as install_lacking
from perfsuite.scaffold.equip import extras_for
from perfsuite.verdict.exit_codes import ExitCode


def equip(arguments: Namespace) -> ExitCode:
    extras = set(re.findall(r"[^,\s]+", " ".join(arguments.extras)))
    python = default_interpreter()
    added = install_lacking(
        python, extras or extras_for(load_matrix(matrix_path(arguments.matrix)))
    )
    show(f"{python} now has {', '.join(added)}" if added else f"{python} lacks nothing")
    return ExitCode.PASSED
