"""One side's outputs for all of a case's inputs, and what judging them needs a worker for."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from perfsuite.errors import CaseError
from perfsuite.host.watchdog import Watchdog
from perfsuite.matrix.tables import Tolerance
from perfsuite.measuring.launching.launch import Launch
from perfsuite.verdict.outputs import Limits, Outputs, varying
from perfsuite.verdict.quality import Pair
from perfsuite.verdict.tokens import Agrees, generated_text, needs_following
from perfsuite.worker import outputs as requests


class Collected:
    """One side's outputs. Those of many inputs wait in a file, which lasts as long as this does."""

    def __init__(self, only: Outputs | None = None, count: int = 0) -> None:
        self._only, self._count = only, count
        self._agrees: dict[int, Agrees] = {}
        self.scores: dict[str, tuple[float, float]] = {}

    @classmethod
    def of(cls, launch: Launch, *, as_trace: bool = False) -> "Collected":
        if count := launch.facts["inputs"]:
            return cls(count=count)._spooled(launch)
        return cls(launch.leaves(requests.Outputs.trace) if as_trace else launch.outputs({}))

    def _spooled(self, launch: Launch) -> "Collected":
        # It must outlive the worker, and the host's folder goes even if this process is killed.
        scratch = launch.side.subject.host.shared(Watchdog).folder
        self._folder = TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True)
        self._path, done = Path(self._folder.name, "outputs"), 0
        while done < self._count:
            done = launch.worker.ask(requests.Outputs.spool, str(self._path), done, self._count)
        return self

    def __iter__(self) -> Iterator[tuple[str, Outputs]]:
        return requests.read_spool(self._path) if self._only is None else iter([("", self._only)])

    @property
    def first(self) -> Outputs:
        return next(iter(self))[1]

    def meet(self, expected: "Collected", launch: Launch) -> None:
        """Follow the other side's tokens, and score both sides, while this `launch` lives.

        One side's function gives both scores, so that a change to it cannot hide a drop.
        """
        tolerance, ask = launch.side.case.settings.tolerance, launch.worker.ask
        for index, pair in enumerate(
            self.against(expected) if launch.side.case.workload.streams else ()
        ):
            want, got = generated_text(pair.expected), generated_text(pair.actual)
            if want and got and needs_following(want, got, tolerance.top1):
                self._agrees[index] = ask(requests.Outputs.follow, want["ids"], index)
        if (target := tolerance.score) and self._count == expected._count > 0:
            before, after = (
                ask(requests.Outputs.score, target, str(c._path)) for c in (expected, self)
            )
            self.scores[target] = before, after

    def against(self, expected: "Collected") -> Iterator[Pair]:
        if self._count != expected._count:  # as where a workload has changed its kind
            raise CaseError("the two sides do not go through the same samples or sizes")
        for index, ((_, want), (name, got)) in enumerate(zip(expected, self, strict=True)):
            yield Pair(name, want, got, self._agrees.get(index))

    def varying(self, again: "Collected", tolerance: Tolerance) -> set[str]:
        """Name the outputs that the same code gave differently when it was called `again`."""
        limits = Limits(tolerance.rtol, tolerance.atol)
        return {n for e in again.against(self) for n in varying(e.expected, e.actual, limits)}

    def __del__(self) -> None:
        if hasattr(self, "_folder"):
            self._folder.cleanup()
