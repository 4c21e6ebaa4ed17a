"""Reads results files."""

import json
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from perfsuite.base.log import log
from perfsuite.base.text import decode_text, read_text
from perfsuite.errors import ResultsError
from perfsuite.results import migrate
from perfsuite.results.bisection import Bisection
from perfsuite.results.comparison import Comparison
from perfsuite.results.history import History
from perfsuite.results.records import FORMAT, Record, Run

MAX_BYTES = 2**30
_BYTES_TO_RECOGNISE = 2**14
_KINDS: dict[str, type[Record]] = {
    "run": Run,
    "comparison": Comparison,
    "history": History,
    "bisection": Bisection,
}

Document = TypeVar("Document", bound=Record)
Warn = Callable[[str], None]

_KEYS_OF_OTHER_TOOLS = {
    "pytest-benchmark": {"benchmarks", "machine_info"},
    "Google Benchmark": {"benchmarks", "context"},
    "pyperf": {"benchmarks", "version"},
    "asv": {"result_columns", "results"},
    "llama-bench": {"avg_ts", "n_prompt"},
    "hyperfine": {"command", "times"},
}
_SMALLEST = (
    '{"format": 1, "cases": [{"id": "a", "workload": "a", "engine": "e", "status": "ok", '
    '"metrics": {"latency": {"unit": "s", "samples": [[0.021, 0.020], [0.022]]}}}]}'
)


def is_results_file(path: Path) -> bool:
    """Judge by the first bytes alone, so that a file that is cut short or growing counts too."""
    try:
        with path.open("rb") as stream:
            start = decode_text(stream.read(_BYTES_TO_RECOGNISE))
    except OSError:
        return False
    return start.lstrip().startswith("{") and bool(re.search(r'"format"\s*:\s*\d', start))


def read_run(path: Path, warn: Warn = log.warning) -> Run:
    """Read a run, with the cases that a killed one saved only in its journal."""
    return migrate.with_journal(path, _validate(path, Run, _read_document(path)), warn)


def read_any(path: Path, warn: Warn = log.warning) -> Run | Comparison | History | Bisection:
    document = _read_document(path)
    kind = _KINDS.get(str(document.get("kind"))) or _KINDS[migrate.kind_of(document)]
    record = _validate(path, kind, document)
    assert isinstance(record, Run | Comparison | History | Bisection)
    return migrate.with_journal(path, record, warn) if isinstance(record, Run) else record


def _read_document(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as stream:
            document = json.loads(read_text(stream, MAX_BYTES))
    except OSError as error:
        raise ResultsError(f"{path}: cannot read the results file: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ResultsError(f"{path} is truncated or not JSON: {error}") from None
    version = document.get("format") if isinstance(document, dict) else None
    if not isinstance(version, int | float) or version < 1:
        raise ResultsError(f"{path} {_why_not_ours(document)}")
    if version > FORMAT:
        raise ResultsError(
            f"{path} has format {version}, newer than this release reads. Upgrade perfsuite."
        )
    return dict(document)


def _validate(path: Path, kind: type[Document], document: dict[str, Any]) -> Document:
    try:
        record = kind.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise ResultsError(f"{path} is not a results file: {key}: {first['msg']}") from None
    for case_id, count in Counter(case.id for case in getattr(record, "cases", ())).most_common(1):
        if count > 1:
            raise ResultsError(f"{path} holds {count} cases with the id {case_id!r}")
    return record


def _why_not_ours(document: object) -> str:
    """Say which other tool wrote the document, in words that go on from the file's name."""
    inner = document.get("results") if isinstance(document, dict) else document
    tables = [document, *(inner[:1] if isinstance(inner, list) else ())]
    keys = {key for each in tables if isinstance(each, dict) for key in each}
    tool = next((name for name, marks in _KEYS_OF_OTHER_TOOLS.items() if marks <= keys), None)
    what = f"holds {tool}'s results" if tool else 'is not a results file: it has no "format" number'
    return (
        f'{what}. perfsuite reads its own format, which is "Format 1" in docs/results.md. '
        f"A script can write it, with a list of samples for each process:\n  {_SMALLEST}"
    )
