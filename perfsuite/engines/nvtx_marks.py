"""Marks a component's calls for Nsight."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from perfsuite.sdk import import_library

F = TypeVar("F", bound=Callable[..., Any])


def require() -> Any:
    return import_library("nvtx")


def marked(call: F, label: str | None) -> F:
    if label is None:
        return call
    annotate = require().annotate

    def within_a_range(*arguments: Any) -> Any:
        with annotate(label):
            return call(*arguments)

    return cast(F, within_a_range)
