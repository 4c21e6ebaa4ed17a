"""Records which of a job's configurations is best. docs/choosing.md describes its JSON."""

from typing import Literal

from pydantic import FiniteFloat

from perfsuite.results.records import Record

# A reference that was not selected is timed, but does not compete.
Standing = Literal[
    "winner", "behind", "reference", "over budget", "unchecked", "wrong", "skipped", "error"
]


class Candidate(Record):
    id: str
    engine: str
    name: str  # its engine, with its varied values and any batch size that competes
    standing: Standing
    reason: str | None = None
    notes: list[str] = []
    figures: dict[str, FiniteFloat] = {}
    # Of the job's metric over the reference's, turned so that below 1 is better.
    ratio: FiniteFloat | None = None
    interval: tuple[FiniteFloat, FiniteFloat] | None = None
    is_unbeaten: bool = False  # No other is as good in time, memory and quality, and better in one.


class RankedJob(Record):
    name: str
    metric: str  # by which it was ranked
    # These name the figures that show each candidate's time, memory and quality.
    time: str
    memory: str
    quality: str | None = None
    units: dict[str, str] = {}  # of all the figures, in the order of a table's columns
    candidates: list[Candidate]  # the best first
    are_outputs_checked: bool = True  # Otherwise the reference gives none.
    block: str | None = None  # the matrix's lines that have only the first winner

    @property
    def winners(self) -> list[Candidate]:
        return [each for each in self.candidates if each.standing == "winner"]
