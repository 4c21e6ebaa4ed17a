"""Saves a run case by case, so that whatever ends it, no finished case is lost."""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from perfsuite.base.files import write_atomically
from perfsuite.errors import ResultsError
from perfsuite.results.read import Warn, journal_of, read_run
from perfsuite.results.records import FORMAT, CaseResult, Provenance

# Up to this size the whole file is rewritten after every case. Past it, only once it has grown by
# a quarter, which keeps the cost of a long run linear. The journal holds the cases in between.
_ALWAYS_REWRITE_BYTES = 8 * 2**20
_REWRITE_GROWTH = 1.25


class RunWriter:
    def __init__(
        self, folder: Path, provenance: Provenance, *, copy_to: Path | None = None
    ) -> None:
        started = re.sub(r"[-:]|\+.*", "", provenance.started or "")
        commit = (provenance.commit or "")[:8]
        self.path = folder / (
            "-".join(filter(None, [started, commit, os.urandom(3).hex()])) + ".json"
        )
        self._copy_to = copy_to
        self.provenance = provenance
        self._cases: dict[str, str] = {}
        self._added = 0
        self._bytes_added = 0
        self._bytes_written = 0
        self._journal = journal_of(self.path)
        with _writing(folder):
            make_ignored_folder(folder)
            self._journal.mkdir()
            # Held while this process lives, which tells `recover` to keep away.
            self._claim = os.open(self._journal, os.O_RDONLY)
            fcntl.flock(self._claim, fcntl.LOCK_EX)
        self._rewrite(complete=False)

    def add(self, case: CaseResult) -> CaseResult:
        """Returns the case as it was stored."""
        case = self._with_saved_artifacts(case)
        text = self._cases[case.id] = json.dumps(case.model_dump(mode="json"))
        self._added += 1
        self._bytes_added += len(text)
        with _writing(self._journal):
            write_atomically(self._journal / f"{self._added:06}.json", text)
        if not _ALWAYS_REWRITE_BYTES < self._bytes_added < self._bytes_written * _REWRITE_GROWTH:
            self._rewrite(complete=False)
        return case

    def finish(self, *, complete: bool) -> None:
        self._rewrite(complete=complete, last=True)
        shutil.rmtree(self._journal, ignore_errors=True)
        os.close(self._claim)

    def _with_saved_artifacts(self, case: CaseResult) -> CaseResult:
        paths = dict(case.artifacts)
        for name, content in case.artifacts.items():
            if isinstance(content, bytes):
                path = self.path.with_suffix(".files") / Path(case.id).name / Path(name).name
                with _writing(path):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
                paths[name] = str(path)
        return case.model_copy(update={"artifacts": paths})

    def _rewrite(self, *, complete: bool, last: bool = False) -> None:
        header = {"format": FORMAT, **self.provenance.model_dump(), "complete": complete}
        cases = ",\n".join(self._cases.values())
        text = f'{json.dumps(header)[:-1]}, "cases": [\n{cases}\n]}}\n'
        for path in filter(None, (self.path, self._copy_to)):
            if last or _can_be_rewritten(path):
                with _writing(path):
                    write_atomically(path, text)
        self._bytes_written = self._bytes_added


def recover(folder: Path, warn: Warn) -> None:
    """Fold the journal of each killed run into its results file."""
    for journal in folder.glob("*.cases"):
        path = journal.with_suffix(".json")
        try:
            claim = os.open(journal, os.O_RDONLY)
        except OSError:
            continue  # its run has just finished
        try:
            if path.exists():
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                write_atomically(path, read_run(path, warn).model_dump_json() + "\n")
                shutil.rmtree(journal)
        except BlockingIOError:
            continue  # its run is going on
        except (OSError, ResultsError) as error:
            warn(f"{error}; it was passed over, and its finished cases are in {journal}")
        finally:
            os.close(claim)


def claim_output(path: Path) -> None:
    """Fail now if `path` cannot be written, and make sure it never shows an earlier run."""
    if path.is_dir():
        raise ResultsError(f"cannot write {path}: it is a folder")
    if _can_be_rewritten(path):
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
