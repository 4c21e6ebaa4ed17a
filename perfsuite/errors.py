"""The one family of exceptions whose messages are written for the user."""

from __future__ import annotations

from collections.abc import Iterable


class PerfsuiteError(Exception):
    # This tells the parent which class to raise again for an error that a worker has raised.
    perfsuite_category = "error"

    def __str__(self) -> str:
        from perfsuite.masking import mask

        return str(mask(super().__str__()))


class UsageError(PerfsuiteError):
    """Wrong usage or a bad input file. Nothing ran."""


class MatrixError(UsageError):
    """The matrix file is invalid."""


class ResultsError(UsageError):
    """A results file cannot be read or written."""


class CaseError(PerfsuiteError):
    """One case cannot run. The others go on."""


class OutOfMemoryError(CaseError):
    """A worker ran out of memory, which the other side of a comparison may have held."""


class EngineUnavailableError(CaseError):
    """The engine's library or device is missing here. An optional engine skips."""

    perfsuite_category = "unavailable"


class NotMeasuredError(CaseError):
    """The case was asked for something other than figures, such as a dry run. It skips."""

    perfsuite_category = "skipped"


class ProgramError(CaseError):
    """A program that the worker started has failed. Its last output is shown with the message."""

    perfsuite_category = "exception"


class SetupError(CaseError):
    """A side is not what it was asked to be, so a comparison with it would mislead."""


def suggest(word: object, choices: Iterable[object]) -> str:
    """A sentence with the closest choice, or else a list of them."""
    import difflib

    by_spelling = {str(choice).lower(): str(choice) for choice in choices}
    if close := difflib.get_close_matches(str(word).lower(), by_spelling, n=1):
        return f"Did you mean {by_spelling[close[0]]!r}?"
    if not by_spelling:
        return "There is none to choose from."
    names = sorted(by_spelling.values())
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
