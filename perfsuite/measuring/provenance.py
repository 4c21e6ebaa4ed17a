"""The machine and the commit of a run."""

from datetime import UTC, datetime
from pathlib import Path

import perfsuite
from perfsuite.base.files import digest_value
from perfsuite.environments.git import ask_git
from perfsuite.host.machine import describe_machine
from perfsuite.results.records import Provenance


def collect_provenance(root: Path) -> Provenance:
    commit = ask_git(root, "rev-parse", "--verify", "HEAD")
    changes = ask_git(root, "status", "--porcelain")
    return Provenance(
        perfsuite=perfsuite.__version__,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        commit=commit,
        dirty=None if changes is None else bool(changes),
        changes=describe_tree(root) if commit else None,
        machine=describe_machine(),
    )


def describe_tree(root: Path) -> str:
    """A digest that changes with the commit and with any edit to a tracked file."""
    questions = (("rev-parse", "HEAD"), ("diff", "--no-ext-diff", "--full-index", "HEAD"))
    return digest_value([ask_git(root, *question) for question in questions])[:16]
