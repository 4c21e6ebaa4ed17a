"""A metric is declared by whatever measures it, with the rules by which it is judged."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from perfsuite.base.units import conversion
from perfsuite.errors import CaseError, suggest

# One launch's figure of each metric, or several.
Figures = Mapping[str, float | Iterable[float]]

_RESERVED = re.compile(r"outputs|comparison|budget|verdict|stage_.*")


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str  # "s", "B", "J", "1/s", or any word for what is counted
    _: KW_ONLY
    better: Literal["lower", "higher"]
    gate: Literal["default", "request", "never"] = "default"
    # Lower figures are judged as this one. A gated metric that can be 0 needs it, to have a ratio.
    floor: float = 0
    threshold: float = 0  # A change must exceed this share as well as the case's threshold.
    least_change: float = 0  # A change must also exceed this amount, in the metric's unit.
    # These name keys of a matrix's settings, whose values then replace `floor` and `threshold`.
    floor_key: str | None = None
    threshold_key: str | None = None
    # A figure that is usually 0 is compared by its difference, which must exceed the floor.
    compared_by: Literal["ratio", "difference"] = "ratio"
    fewest_calls: int = 0  # A launch must time this many calls, each by itself, for a verdict.
    needs_fresh_process: bool = False  # If it is judged, launches are not forked, and load alone.
    needs_long_launch: bool = False  # It passes only after a launch in which a rare call can show.
    may_be_unknown: bool = False  # HEAD may then lack a figure that the base has.
    follows: str | None = None  # A waiver on that metric covers what it explains of this one.
    includes_load: bool = False  # A suspect figure is confirmed in plain launches that load alone.
    # A case without that key lacks the metric.
    only_with: Literal["cycle", "rate", "within"] | None = None
    is_of_tokens: bool = False  # It times a part of a stream, and holds for any length of answer.

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.name) or _RESERVED.fullmatch(self.name):
            raise ValueError(f"{self.name!r} is reserved, or not in lower case with underscores")
        if self.better not in ("lower", "higher"):
            raise ValueError(f'{self.name}: better is "lower" or "higher", not {self.better!r}')
        if self.gate not in ("default", "request", "never"):
            raise ValueError(
                f'{self.name}: gate is "default", "request" or "never", not {self.gate!r}'
            )
        for key in ("floor", "threshold", "least_change", "fewest_calls"):
            if not 0 <= getattr(self, key) < math.inf:
                raise ValueError(f"{self.name}: {key} is 0 or more, not {getattr(self, key)!r}")
        if self.compared_by not in ("ratio", "difference" if self.floor else "ratio"):
            raise ValueError(f'{self.name}: compared_by is "ratio", or "difference" with a floor')
        if (base := conversion(self.unit)) and base[0] != self.unit:
            raise ValueError(f"{self.name}: give it in {base[0]!r}, not in {self.unit!r}")


# A driver measures this, unless a workload knows it better, as that of a command does.
CPU_TIME = Metric(
    "cpu_time",
    "s",
    better="lower",
    floor=1e-6,
    threshold_key="cpu_threshold",
    least_change=1e-3,
    may_be_unknown=True,  # A call that times itself does not say which of its work counts.
    follows="latency",
)
# A server may end its answers early. Whole calls are compared only where this is alike.
ANSWER_SHARE = Metric("answer_share", "", better="higher", gate="never")


def check_declarations(owner: type, metrics: object) -> None:
    if not (isinstance(metrics, tuple | list) and all(isinstance(m, Metric) for m in metrics)):
        raise TypeError(f"{owner.__name__}.metrics must be a tuple of Metric, not {metrics!r}")
    if len({metric.name for metric in metrics}) < len(metrics):
        raise TypeError(f"{owner.__name__}.metrics has two metrics of one name")


def checked_figures(
    figures: Figures, metrics: Iterable[Metric], owner: object, *, may_lack: Collection[str] = ()
) -> dict[str, list[float]]:
    """Give each metric's figures as a list. Raise CaseError unless `owner` has declared them."""
    declared, who = {metric.name: metric for metric in metrics}, type(owner).__name__
    for name in figures.keys() - declared.keys():
        raise CaseError(f"{who} gave {name!r}, which its `metrics` lack. {suggest(name, declared)}")
    for name in declared.keys() - figures.keys() - set(may_lack):
        raise CaseError(f"{who} declares the metric {name!r}, and gave no figure for it")
    return {name: _samples(given, declared[name], who) for name, given in figures.items()}


def _samples(given: float | Iterable[float], metric: Metric, who: str) -> list[float]:
    try:
        values = [float(v) for v in (given if isinstance(given, Iterable) else [given])]
    except (TypeError, ValueError):
        values = []
    if isinstance(given, str) or not (values and all(0 <= value < math.inf for value in values)):
        raise CaseError(f"{who} gave {metric.name} = {given!r:.80}. It needs numbers of 0 or more.")
    if metric.gate != "never" and not metric.floor and not all(values):
        raise CaseError(
            f"{who} gave {metric.name} = 0, which has no ratio. Give the Metric a `floor`."
        )
    return values
