"""The machine and the commit of a run."""

from datetime import UTC, datetime
from pathlib import Path

import perfsuite
from perfsuite.environments.changes import describe_tree
from perfsuite.environments.git import ask_git
from perfsuite.host.machine import describe_machine
from perfsuite.results.records import Provenance


def collect_provenance(root: Path, cache: Path) -> Provenance:
    commit = ask_git(root, "rev-parse", "--verify", "HEAD")
    changes = ask_git(root, "status", "--porcelain")
    return Provenance(
        perfsuite=perfsuite.__version__,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        commit=commit,
        dirty=None if changes is None else bool(changes),
        changes=describe_tree(root, cache) if commit else None,
        machine=describe_machine(),
    )
