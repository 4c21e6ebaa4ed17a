"""Ignored files that a checkout lacks, as their source has changed or they are too many."""

from perfsuite.environments.ignored import MOST_FILES
from perfsuite.errors import SetupError
from perfsuite.measuring.observations import Observations

_MEND = "Set defaults.build to the command that makes it"


def withheld_error(side: Observations, other: Observations) -> SetupError | None:
    """Fail a side that lacked a file the other used, as it may then take an unshipped slow path."""
    for name, source in side.subject.setup.loan.withheld.items():
        if any(f"{used}/".startswith(f"{name}/") for used in other.own_files):
            return SetupError(
                f"it ran without {name}, which git ignores and the other side uses. That file is "
                f"not shared, as {source} has changed. {_MEND}."
            )
    return None


def hint_at_withheld(failed: Observations) -> str | None:
    for name, source in failed.subject.setup.loan.withheld.items():
        return f"{name}, which git ignores, is not shared, as {source} has changed. {_MEND}"
    if folders := ", ".join(failed.subject.setup.loan.too_large):
        return (
            f"the sides do not have {folders}, as git ignores it and it holds over {MOST_FILES:,} "
            "files. If they need it, move it out of the repository and put a link in its place"
        )
    return None
