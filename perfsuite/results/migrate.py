"""What results files from earlier releases need in order to open whole.

They are all of format 1, which has only ever gained keys. So each function here supplies what a
newer file says for itself. Nothing is ever taken out of this module.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from perfsuite.results.records import CaseResult, Run


def kind_of(document: Mapping[str, Any]) -> str:
    """Tell the kind of a file that does not say it, as another tool's does not either."""
    if isinstance(document.get("changes"), list):
        return "history"
    if "steps" in document and "cases" not in document:
        return "bisection"
    cases = document.get("cases")
    first = cases[0] if isinstance(cases, list) and cases else None
    is_compared = "verdict" in first if isinstance(first, dict) else "head" in document
    return "comparison" if is_compared else "run"


def journal_of(path: Path) -> Path:
    """The folder in which a run's finished cases were kept until its file was complete."""
    return path.with_suffix(".cases")


def with_journal(path: Path, run: Run, warn: Callable[[str], None]) -> Run:
    """Add the cases that a killed run saved only in its journal."""
    if run.complete:
        return run
    cases = {case.id: case for case in run.cases}
    for entry in sorted(journal_of(path).glob("*.json")):
        try:
            case = CaseResult.model_validate_json(entry.read_bytes())
        except (OSError, ValidationError):
            warn(f"{entry} is truncated or damaged, and was passed over")
        else:
            cases[case.id] = case
    return run.model_copy(update={"cases": list(cases.values())})
