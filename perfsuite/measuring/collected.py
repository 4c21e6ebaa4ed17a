"""One side's outputs for all of a case's inputs, and what judging them needs a worker for."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from perfsuite.errors import CaseError
from perfsuite.host.watchdog import Watchdog
from perfsuite.measuring.launch import Launch
from perfsuite.verdict.outputs import Outputs
from perfsuite.verdict.quality import Pair
from perfsuite.verdict.tokens import Agrees, generated_text, needs_following
from perfsuite.worker import spool


class Collected:
    def __init__(self, launch: Launch, *, as_trace: bool = False) -> None:
        self._only: Outputs | None = None
        self._agrees: dict[int, Agrees] = {}
        self.scores: dict[str, tuple[float, float]] = {}
        self._count = count = launch.facts.get("inputs", 0)
        if not count:
            self._only = launch.trace() if as_trace else launch.outputs({})
            return
        # It must outlive the worker, and the host's folder goes even if this process is killed.
        scratch = launch.side.subject.host.shared(Watchdog).folder
        self._folder = TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True)
        self._path, done = Path(self._folder.name, "outputs"), 0
        while done < count:
            done = launch.worker.request("spool", path=str(self._path), start=done, end=count)[
                "next"
            ]

    def __iter__(self) -> Iterator[tuple[str, Outputs]]:
        return spool.read(self._path) if self._only is None else iter([("", self._only)])

    @property
    def first(self) -> Outputs:
        return next(iter(self))[1]

    def meet(self, expected: "Collected", launch: Launch) -> None:
        """While its `launch` lives: follows the other side's tokens, and scores both sides.

        One side's function gives both scores, so that a change to it cannot hide a drop.
        """
        tolerance, ask = launch.side.case.settings.tolerance, launch.worker.request
        for index, pair in enumerate(
            self.against(expected) if launch.side.case.workload.streams else ()
        ):
            want, got = generated_text(pair.expected), generated_text(pair.actual)
            if want and got and needs_following(want, got, tolerance.top1):
                self._agrees[index] = ask("follow", tokens=want["ids"], index=index)["agrees"]
        if (target := tolerance.score) and self._count == expected._count > 0:
            before, after = (
                ask("score", target=target, path=str(c._path)) for c in (expected, self)
            )
            self.scores[target] = before["score"], after["score"]

    def against(self, expected: "Collected") -> Iterator[Pair]:
        if self._count != expected._count:  # as where a workload has changed its kind
            raise CaseError("the two sides do not go through the same samples or sizes")
        for index, ((_, want), (name, got)) in enumerate(zip(expected, self, strict=True)):
            yield Pair(name, want, got, self._agrees.get(index))

    def __del__(self) -> None:
        if hasattr(self, "_folder"):
            self._folder.cleanup()
