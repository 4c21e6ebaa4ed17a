"""GitHub's workflow commands, for what failed or was accepted."""

from collections.abc import Iterator

from perfsuite.base.text import printable
from perfsuite.report.comparison import worst_first
from perfsuite.report.content import Content
from perfsuite.verdict.exit_codes import case_exit_code

_LEVELS = dict.fromkeys(["regressed", "wrong", "error", "failed"], "error") | {
    "inconclusive": "warning",
    "accepted": "notice",
}
_MOST = 20  # GitHub shows no more


def annotations(content: Content) -> Iterator[str]:
    compared = worst_first(content.comparison) if content.comparison else []
    for text in content.comparison.errors if content.comparison else ():
        yield f"::error title=perfsuite::{_data(text)}"
    outcomes = [("failed" if c.broken_budgets else c.verdict, c) for c in compared]
    failing = {case.id for case in compared if case_exit_code(case, strict=False)}
    for outcome, case in [
        each
        for each in [*outcomes, *((r.status, r) for r in content.results())]
        if each[0] in _LEVELS
    ][:_MOST]:
        level = "error" if case.id in failing else _LEVELS[outcome]
        title = _data(f"{case.id} {outcome}").replace(":", "%3A").replace(",", "%2C")
        reasons = [case.reason, *getattr(case, "broken_budgets", [])]
        yield f"::{level} title={title}::{_data('; '.join(filter(None, reasons)))}"


def _data(text: str) -> str:
    return printable(text[:2000]).replace("%", "%25").replace("\n", "%0A")
