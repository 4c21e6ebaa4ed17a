"""GitHub's workflow commands, for what failed or was accepted."""

from collections import Counter
from collections.abc import Iterator

from perfsuite.base.text import printable
from perfsuite.report.comparison import worst_first
from perfsuite.report.content import Content
from perfsuite.verdict.exit_codes import case_exit_code

_LEVELS = dict.fromkeys(["regressed", "wrong", "error", "failed"], "error") | {
    "inconclusive": "warning",
    "accepted": "notice",
}
_MOST_OF_A_LEVEL = 10  # a step keeps no more


def annotations(content: Content) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for level, properties, text in _findings(content):
        counts[level] += 1
        if counts[level] <= _MOST_OF_A_LEVEL:
            listed = ",".join(f"{key}={_property(value)}" for key, value in properties.items())
            yield f"::{level} {listed}::{_data(text)}"


def _findings(content: Content) -> Iterator[tuple[str, dict[str, str], str]]:
    compared = worst_first(content.gated) if content.gated else []
    for text in content.comparison.errors if content.comparison else ():
        yield "error", {"title": "perfsuite"}, text
    for case in compared:
        outcome = "failed" if case.broken_budgets else case.verdict
        if outcome in _LEVELS:
            level = "error" if case_exit_code(case, strict=False) else _LEVELS[outcome]
            properties = {"title": f"{case.id} {outcome}"}
            for cause in case.causes[:1]:
                properties |= {"file": cause.file, "line": str(cause.line)} if cause.file else {}
            yield level, properties, "; ".join(filter(None, [case.reason, *case.broken_budgets]))
    for result in content.results():
        if result.status in _LEVELS:
            yield "error", {"title": f"{result.id} {result.status}"}, result.reason or ""


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")


def _data(text: str) -> str:
    return printable(text[:2000]).replace("%", "%25").replace("\n", "%0A")
