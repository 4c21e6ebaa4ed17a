"""Files that git ignores and that a checkout lacks, because their source has changed."""

from perfsuite.errors import SetupError
from perfsuite.measuring.subject import Subject

_MEND = "Set defaults.build to the command that makes it"


def check_withheld(side: Subject, other: Subject) -> None:
    """A side may get by without one, as on a slow path, and would then not run as it ships."""
    for name, source in side.side.withheld.items():
        if any(f"{used}/".startswith(f"{name}/") for used in other.description["own_files"]):
            raise SetupError(
                f"it ran without {name}, which git ignores and the other side uses. That file is "
                f"not shared, as {source} has changed. {_MEND}."
            )


def hint_at_withheld(failed: Subject) -> str | None:
    for name, source in failed.side.withheld.items():
        return f"{name}, which git ignores, is not shared, as {source} has changed. {_MEND}"
    return None
