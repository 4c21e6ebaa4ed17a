"""Records the outcome of `perfsuite bisect`."""

from perfsuite.results.records import FORMAT, Record


class Step(Record):
    base: str
    head: str
    verdict: str
    reason: str | None


class Bisection(Record):
    format: int = FORMAT
    kind: str = "bisection"
    commit: str | None
    id: str | None  # of the case that was followed
    reason: str
    candidates: list[str] = []  # where commits that do not run hide the culprit
    unmeasured: list[str] = []  # where nobody is named, the cases that did not run at both ends
    undecided: list[str] = []  # and those that are too far from decided to pass
    steps: list[Step]
