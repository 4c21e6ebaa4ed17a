"""The figures that a command prints of itself."""

import re
from dataclasses import dataclass
from typing import Annotated

from perfsuite.base.units import conversion, more_is_better
from perfsuite.sdk import Doc, Metric, one_of
from perfsuite.sdk.options import Table

_GROUPED = re.compile(r"\d{1,3}(,\d{3})+(\.\d*)?")


@dataclass(frozen=True, kw_only=True)
class PrintedFigure(Table):
    pattern: Annotated[str, Doc("A regular expression, whose one group is the number.")]
    unit: Annotated[str, Doc('Such as "ms", "MiB" or "1/s".')]
    better: Annotated[
        Annotated[str, one_of("lower", "higher")] | None,
        Doc("By default, a rate is better higher, and a time or a size lower."),
    ] = None

    def __post_init__(self) -> None:
        try:
            groups = re.compile(self.pattern).groups
        except re.error as error:
            raise ValueError(f"`pattern` is not a regular expression: {error}.") from None
        if groups != 1:
            raise ValueError("`pattern` needs one group, around the number: 'speed: ([0-9.]+)'.")
        if not (self.better or conversion(self.unit)):
            raise ValueError(f'for the unit {self.unit!r}, set `better` to "lower" or "higher".')

    def metric(self, name: str) -> Metric:
        unit = self._conversion[0]
        return Metric(name, unit, better="higher" if more_is_better(unit, self.better) else "lower")

    def read(self, printed: str) -> float:
        """Give the last figure, as a summary follows its steps, or raise ValueError."""
        if not (found := re.findall(self.pattern, printed, re.MULTILINE)):
            raise ValueError(f"printed nothing that matches {self.pattern!r}")
        text = found[-1].strip().removesuffix(".")  # A pattern may take a full stop along.
        try:
            number = float(text.replace(",", "") if _GROUPED.fullmatch(text) else text)
        except ValueError:
            raise ValueError(f"printed {text!r:.80}, which is not a number") from None
        return number * self._conversion[1]

    @property
    def _conversion(self) -> tuple[str, float]:
        return conversion(self.unit) or (self.unit, 1)
