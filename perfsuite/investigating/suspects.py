"""Joins a slowdown's causes to what the change did: lines, keys, models and packages."""

from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from perfsuite.comparing.changed_lines import edits, lines_of
from perfsuite.environments.side import SideSetup
from perfsuite.results.comparison import (
    CaseComparison,
    Cause,
    PackageChange,
    values_text,
    versions_text,
)

_MOST_OF_A_KIND = 3


def with_touched_lines(cause: Cause, base: SideSetup, head: SideSetup) -> Cause:
    if not (cause.file and cause.span):
        return cause
    old, new = (lines_of((side.checkout or side.root) / cause.file) for side in (base, head))
    # A deletion marks the line above it.
    touched = {number for each in edits(old, new) for number in each or [each.start - 1]}
    first, last = cause.span
    return cause.model_copy(update={"touched": sorted(n for n in touched if first <= n <= last)})


def with_suspects(
    outcome: CaseComparison,
    packages: Sequence[PackageChange],
    *,
    model_files: Sequence[str],
    variables: Sequence[str],
) -> CaseComparison:
    """Add suspects, unless the function that grew was edited, which is explanation enough."""
    first = outcome.causes[0] if outcome.causes else None
    if outcome.explanation is None or (first and first.touched):
        return outcome
    kinds = (
        _keys(outcome),
        _models(outcome, model_files),
        _packages(outcome, packages, first),
        (f"the variable {name}" for name in variables),
    )
    suspects = [text for kind in kinds for text in list(kind)[:_MOST_OF_A_KIND]]
    explanation = outcome.explanation.model_copy(update={"suspects": suspects})
    return outcome.model_copy(update={"explanation": explanation})


def _keys(outcome: CaseComparison) -> Iterator[str]:
    for each in outcome.differences:
        if each.key != "model_sha256":
            yield f"the key {each.key}, {values_text(each)}"


def _models(outcome: CaseComparison, changed: Sequence[str]) -> Iterator[str]:
    """Name the changed models. A factory does not say which it loads, so any may be its own."""
    details = outcome.head.details if outcome.head else {}
    if "model_sha256" not in details:
        yield from (f"the model {name}" for name in changed)
    elif any(each.key == "model_sha256" for each in outcome.differences):
        yield f"the model {changed[0]}" if len(changed) == 1 else "the model, whose files changed"


def _packages(
    outcome: CaseComparison, changes: Sequence[PackageChange], first: Cause | None
) -> Iterator[str]:
    """Name the changed package under the call that grew, or else those imported, or else all."""
    under = [(first.op or "").partition(".")[0]] if first else []
    imported = [name for side in (outcome.base, outcome.head) if side for name in side.versions]
    for modules in (under, imported):
        names = tuple(f"{canonicalize_name(module)}-" for module in modules)
        if chosen := [c for c in changes if f"{canonicalize_name(c.name)}-".startswith(names)]:
            changes = chosen
            break
    for each in changes:
        yield f"the package {each.name}, {versions_text(each)}"
