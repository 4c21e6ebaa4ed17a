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


class Merge(Record):
    """Describes one commit of a chain of comparisons, as far as git knows it."""

    commit: str | None = None
    date: str | None = None
    subject: str | None = None
    release: str | None = None


class Contribution(Record):
    merge: int  # its position
    ratio: float


class Trend(Record):
    """Chains one metric's paired ratios. Every ratio is a worsening, so above 1 is worse."""

    id: str
    metric: str
    verdict: Literal["creep", "unsure", "steady"]
    since: int  # the position of the last release, or else of the first commit
    # These are the total since then, less its waivers.
    ratio: float
    low: float
    high: float
    threshold: float
    gaps: int = 0  # the stretches since then that no comparison covers
    largest: list[Contribution] = []
    # These are for a chart, and a long chain is thinned. They are natural logarithms.
    merges: list[int] = []
    changes: list[float] = []  # since the first commit, with what was accepted
    margins: list[float] = []  # of the change since the release before
    waivers: list[tuple[int, str]] = []


class History(Record):
    format: int = FORMAT
    kind: str = "history"
    runs: int = 0
    changes: list[HistoryChange]
    curves: list[Curve] = []
    merges: list[Merge] = []
    trends: list[Trend] = []  # the worst first
