"""What a comparison is asked to do."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from perfsuite.base.files import digest_value
from perfsuite.environments.environment import Overrides
from perfsuite.errors import UsageError
from perfsuite.matrix.case import Case, Matrix
from perfsuite.matrix.select import select
from perfsuite.verdict.judge import DEFAULT_FALSE_ALARM_RATE


@dataclass(frozen=True)
class SideRequest:
    ref: str  # a git ref, "." or a results file
    overrides: Overrides = dataclasses.field(default_factory=Overrides)
    build: str | None = None  # replaces the matrix's

    @property
    def is_file(self) -> bool:
        return Path(self.ref).is_file() or self.ref.endswith(".json")

    def label(self, commit: str | None, digest: str | None = None) -> dict[str, object]:
        """Variables go by name alone, as their values may be secret."""
        changes = [self.overrides.python, *self.overrides.requires, *self.overrides.env]
        state = digest_value([digest, self.build, dataclasses.asdict(self.overrides)])[:16]
        return {
            "ref": self.ref,
            "commit": commit,
            "with": list(filter(None, changes)),
            "state": state,
        }


@dataclass(frozen=True, kw_only=True)
class Request:
    base: SideRequest
    head: SideRequest
    expression: str = ""
    tags: Sequence[str] = ()
    everything: bool = False
    threshold: float | None = None  # replaces the matrix's
    also_gate: Sequence[str] = ()
    alternate: str | None = None
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
    time_budget: float | None = None
    explain: bool = False
    # As under bisect: the working tree has the job and the limits, and waivers do not count.
    job_is_fixed: bool = False

    def select(self, matrix: Matrix) -> list[Case]:
        return select(
            matrix, expression=self.expression, tags=self.tags, everything=self.everything
        )

    def select_in_other(self, matrix: Matrix) -> list[Case]:
        """In another commit's matrix, which need not know every tag."""
        tags = [tag for tag in self.tags if any(tag in case.tags for case in matrix.cases)]
        return dataclasses.replace(self, tags=tags).select(matrix) if tags or not self.tags else []

    def check_gate(self, cases: Sequence[Case]) -> None:
        for name in self.also_gate:
            if cases and not any(case.engine.traits.gives(name) for case in cases):
                raise UsageError(f"--gate names {name}, which no selected case's engine measures")

    def adjust(self, case: Case) -> Case:
        settings = dataclasses.replace(
            case.settings,
            threshold=self.threshold or case.settings.threshold,
            gate=list(dict.fromkeys([*case.settings.gate, *self.also_gate])),
            alternate=self.alternate or case.settings.alternate,
        )
        return dataclasses.replace(case, settings=settings)
