"""One side's outputs for all of a case's inputs, and what judging them needs a worker for."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from perfsuite.errors import CaseError
from perfsuite.host.watchdog import Watchdog
from perfsuite.matrix.tables import Tolerance
from perfsuite.measuring.launching.launch import Launch
from perfsuite.verdict.outputs import Limits, Outputs, varying
from perfsuite.verdict.quality import Pair, Score
from perfsuite.worker import outputs as requests

_MOST_GROUPS = 20  # of samples, of which each is left out once for a score's interval


class Collected:
    """One side's outputs. Those of many inputs wait in a file, which lasts as long as this does."""

    def __init__(self, only: Outputs | None = None, count: int = 0) -> None:
        self._only, self._count = only, count
        self.scores: dict[str, Score] = {}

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

    def score(self, expected: "Collected", launch: Launch) -> None:
        """Score both sides with this `launch`'s function, so that a change to it hides no drop."""
        tolerance = launch.side.case.settings.tolerance
        if not ((target := tolerance.score) and self._count == expected._count > 0):
            return

        def of(chosen: Sequence[bool]) -> Score:
            ask, paths = launch.worker.ask, (str(each._path) for each in (expected, self))
            return Score(*(ask(requests.Outputs.score, target, path, chosen) for path in paths))

        score, groups = of([True]), range(min(_MOST_GROUPS, self._count))
        if score.before != score.after and len(groups) > 1:
            # A function that cannot score a part of the samples is held to its one figure.
            with contextlib.suppress(CaseError):
                parts = [of([group != left_out for group in groups]) for left_out in groups]
                score = score.with_interval([each.after - each.before for each in parts])
        self.scores[target] = score

    def against(self, expected: "Collected") -> Iterator[Pair]:
        if self._count != expected._count:  # as where a workload has changed its kind
            raise CaseError("the two sides do not go through the same samples or sizes")
        for (_, want), (name, got) in zip(expected, self, strict=True):
            yield Pair(name, want, got)

    def varying(self, again: "Collected", tolerance: Tolerance) -> set[str]:
        """Name the outputs that the same code gave differently when it was called `again`."""
        limits = Limits(tolerance.rtol, tolerance.atol)
        return {n for e in again.against(self) for n in varying(e.expected, e.actual, limits)}

    def __del__(self) -> None:
        if hasattr(self, "_folder"):
            self._folder.cleanup()
