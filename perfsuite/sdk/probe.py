"""A probe reads metrics of a loaded case, on any engine whose calls perfsuite makes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from perfsuite.sdk.components import Call
from perfsuite.sdk.context import Context
from perfsuite.sdk.metric import Figures, Metric, check_declarations


class Probe(ABC):
    metrics: ClassVar[tuple[Metric, ...]] = ()

    def __init_subclass__(cls) -> None:
        check_declarations(cls, cls.metrics)

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def figures(self, call: Call) -> Figures:
        """Once in each launch, after the timing. `call` makes one more, and waits for its end."""
