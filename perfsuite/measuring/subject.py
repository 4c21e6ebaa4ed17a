"""One case on one side."""

import dataclasses

from perfsuite.environments.environment import Side
from perfsuite.host.gpu.placement import place
from perfsuite.host.host import Host
from perfsuite.matrix.case import Case
from perfsuite.measuring.connection import Worker
from perfsuite.worker.protocol import Message


class Subject:
    """Keeps what the launches of a case share: its preparation, notes and description."""

    def __init__(self, case: Case, side: Side, host: Host) -> None:
        self.case = case
        self.side = side
        self.host = host
        self.notes: list[str] = []
        # The first call in which each output held each of "NaN" and "Inf". None if nobody looked.
        self.non_finite: dict[tuple[str, str], int] | None = None
        self.prepared: Message | None = None
        self.description: Message = {}
        self.artifacts: dict[str, str | bytes] = {}
        self.placement = place(case.engine, dict(side.overrides.env))
        self.lock = host.locks(self.placement)
        self.details: Message = {"engine_kind": case.engine.kind}  # besides the worker's own
        self.spec: Message = {
            "root": str(side.root),
            "cache_dir": str(host.cache_dir),
            "engine": {"target": case.engine.target, "options": case.engine.options},
            "workload": {"target": case.workload.target, "options": case.workload.options},
        }

    def for_profiling(self) -> "Subject":
        twin = Subject(self.case, self.side, self.host)
        twin.prepared, twin.spec = self.prepared, {**self.spec, "profiling": True}
        return twin

    def start_worker(self) -> Worker:
        environment = self.host.environment(self.side, self.case.engine, self._on_event)
        if self.placement:
            variables = {**environment.variables, **self.placement.variables}
            environment = dataclasses.replace(environment, variables=variables)
        return Worker(environment, timeout=self.case.settings.timeout, emit=self._on_event)

    def add_findings(self, findings: Message) -> None:
        """What a launch has seen of its calls."""
        for text in findings["notes"]:
            self.note(text)
        if findings["non_finite"] is not None:
            seen = {(name, kind): call for name, kind, call in findings["non_finite"]}
            self.non_finite = seen | (self.non_finite or {})
            for kind, name in {kind: name for name, kind in self.non_finite}.items():
                if not any(note.endswith(f" holds {kind}") for note in self.notes):
                    self.note(f"output {name!r} holds {kind}")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _on_event(self, kind: str, text: str) -> None:
        if kind == "note":
            self.note(text)
        elif text:
            self.host.progress(text)
