"""What a comparison is asked to do."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from perfsuite.base.files import digest_value
from perfsuite.environments.checkouts import Checkouts
from perfsuite.environments.side import Overrides
from perfsuite.errors import UsageError, suggest
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case, Matrix
from perfsuite.matrix.load import matrix_path
from perfsuite.matrix.select import select
from perfsuite.matrix.tables import ALTERNATIONS
from perfsuite.verdict.judge import DEFAULT_FALSE_ALARM_RATE, ErrorBudget


@dataclass(frozen=True)
class SideRequest:
    ref: str  # a git ref, "." or a results file
    overrides: Overrides = dataclasses.field(default_factory=Overrides)
    build: str | None = None  # replaces the matrix's
    is_file: bool = False  # `ref` names a results file, or a pipe

    def label(self, commit: str | None, tree: str | None = None) -> dict[str, object]:
        """Describe the side, with the working `tree`'s digest. Omit variables' secret values."""
        changes = [self.overrides.python, *self.overrides.requires, *self.overrides.env]
        state = digest_value([tree, self.build, dataclasses.asdict(self.overrides)])[:16]
        return {
            "ref": self.ref,
            "commit": commit,
            "with": list(filter(None, changes)),
            "state": state,
            **({"tree": tree} if tree else {}),
        }


@dataclass(frozen=True, kw_only=True)
class Request:
    base: SideRequest
    head: SideRequest
    matrix: Path | None = None  # by default, the nearest
    given: Matrix | None = None  # in place of a file, for both sides
    cache_dir: Path | None = None
    expression: str = ""
    tags: Sequence[str] = ()
    everything: bool = False
    threshold: float | None = None  # replaces the matrix's
    also_gate: Sequence[str] = ()
    alternate: str | None = None
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
    time_budget: float | None = None
    explain: bool = False
    skip_untouched: bool = False
    fail_fast: bool = False

    def __post_init__(self) -> None:
        if self.false_alarm_rate > 0.5:
            raise UsageError("--false-alarm-rate may be 50% at most")
        if self.alternate not in (None, *ALTERNATIONS):
            known = "'slices', 'calls' or 'launches'"
            raise UsageError(f"alternate is {known}, not {self.alternate!r}")

    @contextmanager
    def checkouts(self) -> Iterator[Checkouts]:
        path = self.given.path if self.given else matrix_path(self.matrix)
        with closing(Host(self.cache_dir)) as host:
            yield Checkouts(path, host, self.given)

    def select(self, matrix: Matrix) -> list[Case]:
        return select(
            matrix, expression=self.expression, tags=self.tags, everything=self.everything
        )

    def select_in_other(self, matrix: Matrix) -> list[Case]:
        """Select in another commit's matrix, which need not know every tag."""
        tags = [tag for tag in self.tags if any(tag in case.tags for case in matrix.cases)]
        return dataclasses.replace(self, tags=tags).select(matrix) if tags or not self.tags else []

    def check_gate(self, cases: Sequence[Case]) -> None:
        for name in self.also_gate:
            known = {n for case in cases for n, m in case.metrics.items() if m.gate != "never"}
            if cases and name not in known:
                problem = f"--gate names {name}, which no selected case's engine measures"
                raise UsageError(f"{problem}. {suggest(name, known)}")

    def error_budget(self, cases: Iterable[Case]) -> ErrorBudget:
        return ErrorBudget(max(1, sum(case.tests for case in cases)), self.false_alarm_rate)

    def adjust(self, case: Case) -> Case:
        settings = dataclasses.replace(
            case.settings,
            threshold=self.threshold or case.settings.threshold,
            gate=list(dict.fromkeys([*(case.settings.gate or case.gated), *self.also_gate])),
            alternate=self.alternate or case.settings.alternate,
        )
        return dataclasses.replace(case, settings=settings)
