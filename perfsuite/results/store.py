"""Saves a run or a comparison case by case, so that no finished case is ever lost."""

import json
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from perfsuite.base.files import write_atomically
from perfsuite.base.log import log
from perfsuite.errors import ResultsError
from perfsuite.results.comparison import Comparison
from perfsuite.results.growing import SPARE_PATTERN, GrowingFile
from perfsuite.results.records import FORMAT, CaseRecord, CaseResult, Provenance, Run

_GROWING = {"packages", "files", "reach", "warnings"}  # of a comparison, besides its cases
_DAY = 24 * 3600


class CaseByCase:
    """Writes the files of a run or a comparison as it goes. A failure to save does not end it."""

    def __init__(
        self,
        paths: Iterable[Path | None],
        head: Mapping[str, Any],
        kept: Collection[CaseRecord],
        **tail: Any,
    ) -> None:
        """Start the files with `kept`, the cases that an interrupted run had finished."""
        self._paths = list(filter(None, paths))
        self._files = {p: GrowingFile(p, head) for p in self._paths if _can_be_rewritten(p)}
        self._has_warned = False
        for path, file in self._files.items():
            for case in kept:
                file.add(case.id, json.dumps(case.model_dump(mode="json")))
            with _writing(path):
                file.save({"complete": False, **tail})

    def add(self, case: CaseRecord, **tail: Any) -> None:
        text = json.dumps(case.model_dump(mode="json"))
        for path, file in self._files.items():
            file.add(case.id, text)
            with self.going_on(), _writing(path):
                file.save({"complete": False, **tail})

    def finish(self, text: str) -> None:
        """Write every file that can be written, and then raise for one that cannot."""
        for file in self._files.values():
            file.close()
        failure = None
        for path in self._paths:
            try:
                write_text(path, text)
            except ResultsError as error:
                failure = failure or error
        if failure:
            raise failure

    @contextmanager
    def going_on(self) -> Iterator[None]:
        try:
            yield
        except ResultsError as error:
            if not self._has_warned:
                log.warning("%s", error)
            self._has_warned = True


class ComparisonWriter:
    def __init__(self, path: Path | None, start: Comparison) -> None:
        """Start the file with the cases of `start`, which are decided already."""
        head = start.model_dump(exclude={"cases", "complete", *_GROWING})
        self._files = CaseByCase([path], head, start.cases, **start.model_dump(include=_GROWING))

    def add(self, part: Comparison) -> None:
        """Save the part's first case, and all its packages, files and warnings."""
        self._files.add(part.cases[0], **part.model_dump(include=_GROWING))

    def finish(self, whole: Comparison) -> None:
        self._files.finish(json.dumps(whole.model_dump(), indent=1) + "\n")


class RunWriter:
    def __init__(
        self,
        folder: Path,
        provenance: Provenance,
        *,
        copy_to: Path | None = None,
        kept: Iterable[CaseResult] = (),
    ) -> None:
        started = re.sub(r"[-:]|\+.*", "", provenance.started or "")
        name = "-".join(filter(None, [started, (provenance.commit or "")[:8], os.urandom(3).hex()]))
        self.path = folder / f"{name}.json"
        self.provenance = provenance
        self.cases = {case.id: case for case in kept}
        with _writing(folder):
            make_ignored_folder(folder)
        for spare in folder.glob(SPARE_PATTERN):  # of killed runs
            with suppress(OSError):
                if spare.stat().st_mtime < time.time() - _DAY:
                    spare.unlink()
        self._head = {"format": FORMAT, "kind": "run", **provenance.model_dump()}
        self._files = CaseByCase([self.path, copy_to], self._head, self.cases.values())

    def add(self, case: CaseResult) -> CaseResult:
        """Save the case, and return it as it was stored."""
        case = self.cases[case.id] = self._with_saved_artifacts(case)
        self._files.add(case)
        return case

    def record(self, complete: bool) -> Run:
        run = Run(**self._head, complete=complete, cases=list(self.cases.values()))
        return run.stored_at(self.path)

    def finish(self, run: Run) -> None:
        self._files.finish(json.dumps(run.model_dump(mode="json")) + "\n")

    def _with_saved_artifacts(self, case: CaseResult) -> CaseResult:
        paths = {name: each for name, each in case.artifacts.items() if isinstance(each, str)}
        for name, content in case.artifacts.items():
            if isinstance(content, bytes):
                path = self.path.with_suffix(".files") / Path(case.id).name / Path(name).name
                with self._files.going_on(), _writing(path):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
                    paths[name] = str(path)
        return case.model_copy(update={"artifacts": paths})


def claim_output(path: Path | None) -> None:
    """Fail now if `path` cannot be written, and make sure it never shows an earlier run."""
    if path and path.is_dir():
        raise ResultsError(f"cannot write {path}: it is a folder")
    if path and _can_be_rewritten(path):
        with _writing(path):
            write_atomically(path, json.dumps({"format": FORMAT, "complete": False, "cases": []}))


def write_json(path: Path | None, document: object) -> None:
    if path is not None:
        write_text(path, json.dumps(document, indent=1) + "\n")


def write_text(path: Path | None, text: str) -> None:
    if path is not None:
        with _writing(path):
            write_atomically(path, text)


def _can_be_rewritten(path: Path) -> bool:
    """A pipe can take only one document."""
    return path.is_file() or not path.exists()


def make_ignored_folder(folder: Path) -> None:
    """Results in the default place must not make the user's tree dirty."""
    folder.mkdir(parents=True, exist_ok=True)
    if folder.parent.name == ".perfsuite":
        (folder.parent / ".gitignore").write_text("*\n")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ResultsError(f"cannot write {path}: {error.strerror}") from error
