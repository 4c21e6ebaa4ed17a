"""Supplies what results files from earlier releases need in order to open whole.

They are all of format 1, which has only ever gained keys. So each function here supplies what a
newer file says for itself. Nothing is ever taken out of this module.
"""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from perfsuite.base.units import BASE_UNITS
from perfsuite.results.names import EARLY_PEAK, STAGE_PREFIX
from perfsuite.results.records import CaseResult, Gate, Run

if TYPE_CHECKING:
    from pathlib import Path

# These are the gates of the metrics that were stored before a metric gave its own.
_UNSAID: dict[str, Gate] = {
    **dict.fromkeys(["gflops", "max_abs_error", "psnr", "ssim"], "never"),
    **dict.fromkeys(["load_time", "first_call", "peak_rss_load", "peak_rss_first_call"], "request"),
    **dict.fromkeys(["gpu_memory_first_call", "gpu_memory_before", "device_time"], "request"),
    **dict.fromkeys(["energy", "h2d_time", "d2h_time"], "request"),
    **dict.fromkeys(["allocator_buffer", "work_buffer"], "request"),
}
# These are the rules of the metrics that were stored before a metric gave its own.
_UNSAID_RULES: dict[str, dict[str, Any]] = {
    "memory_growth": {"threshold": 0.1, "compared_by": "difference", "may_be_unknown": True},
    "latency_p90": {"threshold": 0.1, "fewest_calls": 64},
    "latency_p95": {"threshold": 0.1, "fewest_calls": 130},
    "latency_p99": {"threshold": 0.1, "fewest_calls": 459},
}
# Each of these metrics has changed its meaning. The old figure lives on under the second name, so
# a case that lacks that name was stored before the change.
_OLD_MEANING = {"peak_rss": EARLY_PEAK}  # It once ended at the second call.


def stored_gate(name: str, unit: str, said: Gate | None) -> Gate | None:
    """Tell whether a stored metric is judged, or give None if its meaning is not known.

    `unit` is its base unit, where it has one. Another tool's file does not say a gate either.
    """
    known = said or _UNSAID.get(name)
    if said or known == "never":
        return known
    if unit not in BASE_UNITS:
        return None
    return known or ("request" if name.startswith(STAGE_PREFIX) else "default")


def unsaid_rules(name: str) -> Mapping[str, Any]:
    return _UNSAID_RULES.get(name, {})


def as_first_meant(name: str, metrics: Container[str]) -> str:
    """Name the one of a case's `metrics` that holds what `name` meant in the first release."""
    old = _OLD_MEANING.get(name, name)
    return old if old in metrics else name


def comparable_names(name: str, base: Container[str], head: Container[str]) -> tuple[str, str]:
    """Name the metrics of two stored cases that stand for `name` and mean the same."""
    before, after = as_first_meant(name, base), as_first_meant(name, head)
    return (name, name) if before == after else (before, after)


def within_one(shares: Sequence[float]) -> list[float]:
    """Scale down the shares of a slowdown's causes, which could once add up to more than 1."""
    return [each / max(1, sum(shares)) for each in shares]


def inputs_are_sizes(details: Mapping[str, Any], names: Iterable[str]) -> bool:
    """Tell a cycle's sizes from a dataset's samples, which once only their names showed."""
    if "inputs_are" in details:
        return bool(details["inputs_are"] == "sizes")
    return all(re.match(r"\w+=\d+(?![\w.])", name) for name in names)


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


def journal_of(path: "Path") -> "Path":
    """Name the folder in which a run's finished cases were kept until its file was complete."""
    return path.with_suffix(".cases")


def with_journal(path: "Path", run: Run, warn: Callable[[str], None]) -> Run:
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
