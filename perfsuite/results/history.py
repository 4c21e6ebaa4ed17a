"""Records the outcome of `perfsuite history`."""

from typing import Annotated, Literal

from pydantic import Field, FiniteFloat

from perfsuite.results.comparison import PackageChange
from perfsuite.results.records import FORMAT, Record


class HistoryChange(Record):
    id: str
    metric: str
    index: int  # the position of the first run after the change
    ratio: Annotated[FiniteFloat, Field(gt=0)]
    verdict: Literal["regressed", "improved"] | None = None
    kind: Literal["step", "creep"] = "step"
    machine: str = ""
    since: int | None = None  # the position of the last run before it began
    commits: list[str | None] = []  # those two runs'
    packages: list[PackageChange] = []


class Curve(Record):
    """Holds a series for a chart. A long one is thinned."""

    id: str
    metric: str
    unit: str
    machine: str
    runs: list[int]
    values: list[float]


class History(Record):
    format: int = FORMAT
    kind: str = "history"
    runs: int = 0
    changes: list[HistoryChange]
    curves: list[Curve] = []
