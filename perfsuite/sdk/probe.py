"""A probe reads metrics of a loaded case, on any engine whose calls perfsuite makes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar

from perfsuite.sdk.components import Call
from perfsuite.sdk.context import Context
from perfsuite.sdk.metric import Figures, Metric, check_declarations


class Probe(ABC):
    """Each launch makes one before it loads. None of its methods runs while a call is timed."""

    metrics: ClassVar[tuple[Metric, ...]] = ()

    def __init_subclass__(cls) -> None:
        check_declarations(cls, cls.metrics)

    def __init__(self, context: Context) -> None:
        self.context = context

    def around_load(self) -> AbstractContextManager[None]:
        """The model is loaded within this."""
        return nullcontext()

    def around_calls(self, count: int) -> AbstractContextManager[None]:
        """The next `count` timed calls are made within this. The first two come one at a time."""
        return nullcontext()

    def wants_more_calls(self, floors: Mapping[str, float]) -> bool:
        """Say whether the timing should go on, which it does for up to `max_warmup`.

        It is asked only if one of its metrics is judged. `floors` has the floor of each that is.
        """
        return False

    @abstractmethod
    def figures(self, call: Call) -> Figures:
        """Give the launch's figures, after the timing. `call` makes one more, and waits for it."""
