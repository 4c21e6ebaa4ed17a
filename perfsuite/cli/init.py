"""`perfsuite init`."""

import os
from argparse import Namespace
from pathlib import Path

from perfsuite.cli.streams import show
from perfsuite.errors import UsageError
from perfsuite.scaffold.files import ASV_APART, project_files
from perfsuite.verdict.exit_codes import ExitCode


def init(arguments: Namespace) -> ExitCode:
    files = project_files(Path.cwd(), arguments.models)
    for path, make in files.items():
        shown = os.path.relpath(path)
        if os.path.lexists(path):
            show(f"kept    {shown}")
            continue
        made = make()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(
                    made.encode(errors="backslashreplace") if isinstance(made, str) else made
                )
        except OSError as error:
            raise UsageError(f"cannot write {shown}: {error.strerror}") from error
        show(f"created {shown}")
    show("\nNext: `perfsuite run`. Commit, change something, then `perfsuite compare HEAD`.")
    if any(path.parent.name == ASV_APART for path in files):
        show(
            f"Your own benchmarks stay as they are. Give asv `--config {ASV_APART}/asv.conf.json`."
        )
    return ExitCode.PASSED
