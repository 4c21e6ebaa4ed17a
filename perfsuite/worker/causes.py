"""The requests that explain a start, memory and wrong outputs. Each loads the case by itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfsuite.worker.protocol import Activity, NamedLeaves, doing, pack

if TYPE_CHECKING:
    from perfsuite.job import Spec
    from perfsuite.worker.server import Server

Prepared = Mapping[str, Any] | None
Rows = list[dict[str, Any]]

_FOLLOWING = Activity("following the case")


class Causes:
    def __init__(self, server: Server) -> None:
        self._server, self._costs = server, server.job_type.costs()

    @doing(_FOLLOWING)
    def of_start(self, spec: Spec, prepared: Prepared) -> Rows:
        rows: Rows = self._costs.of_start(Path(spec["root"]), partial(self._launch, spec, prepared))
        return rows

    @doing(_FOLLOWING)
    def of_memory(self, spec: Spec, prepared: Prepared, calls: int, leaks: bool) -> dict[str, Rows]:
        follow = self._costs.of_leaks if leaks else self._costs.of_peaks
        launch, scratch = partial(self._launch, spec, prepared), self._server.scratch
        rows: dict[str, Rows] = follow(Path(spec["root"]), launch, scratch, calls)
        return rows

    @doing(_FOLLOWING)
    def of_outputs(
        self, spec: Spec, prepared: Prepared, index: int
    ) -> tuple[Rows, NamedLeaves, NamedLeaves]:
        job, scratch = self._server.new_job(spec), self._server.scratch
        steps, arrays, outputs = job.steps(prepared or job.prepare(), index)
        job.close()
        return steps, pack(arrays, scratch), pack(outputs, scratch)

    def _launch(
        self, spec: Spec, prepared: Prepared, then: Callable[[Callable[[], object]], None]
    ) -> None:
        job = self._server.new_job(spec)

        def call() -> None:
            job.next_call()()
            if job.synchronize:
                job.synchronize()

        job.load(prepared or job.prepare(), partial(then, call))
        job.close()
