"""For an engine's options that single out components."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from perfsuite.errors import CaseError, suggest


def require_names(key: str, named: Iterable[str], components: Collection[str]) -> None:
    """Otherwise the option would do nothing. One component may be a pipeline's, timed alone."""
    is_alone = len(components) == 1 and "model" not in components
    for name in () if is_alone else named:
        if name not in components:
            raise CaseError(f"{key} names no component: {name!r}. {suggest(name, components)}")
