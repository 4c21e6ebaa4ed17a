"""Opens the store for a run. The command line and pytest record the same way."""

from pathlib import Path

from perfsuite.locations import results_dir
from perfsuite.results.read import Warn
from perfsuite.results.records import Provenance
from perfsuite.results.store import RunWriter, recover
from perfsuite.runner.provenance import platform_caveat


def open_run(root: Path, provenance: Provenance, *, copy_to: Path | None, warn: Warn) -> RunWriter:
    if caveat := platform_caveat():
        warn(caveat)
    folder = results_dir(root)
    recover(folder, warn)
    return RunWriter(folder, provenance, copy_to=copy_to)
