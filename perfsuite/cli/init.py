"""`perfsuite init`."""

import os
from argparse import Namespace
from pathlib import Path

from perfsuite.base.log import log
from perfsuite.cli.streams import show
from perfsuite.errors import UsageError
from perfsuite.scaffold.files import project_files
from perfsuite.verdict.exit_codes import ExitCode


def init(arguments: Namespace) -> ExitCode:
    for path, text in project_files(Path.cwd()).items():
        shown = os.path.relpath(path)
        if os.path.lexists(path):
            show(f"kept    {shown}")
            if path.name == "asv.conf.json" and b"perfsuite.asv_plugin" not in path.read_bytes():
                log.warning(
                    'asv.conf.json needs "plugins": [".perfsuite.asv_plugin"] '
                    'and "environment_type": "perfsuite"'
                )
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8", errors="backslashreplace") as file:
                file.write(text)
        except OSError as error:
            raise UsageError(f"cannot write {shown}: {error.strerror}") from error
        show(f"created {shown}")
    show("\nNext: `perfsuite run`. Commit, change something, then `perfsuite compare HEAD`.")
    return ExitCode.PASSED
