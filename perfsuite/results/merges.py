"""Reads the ratios of many comparisons. It decodes only those, as samples are most of a file."""

from pathlib import Path

import msgspec

from perfsuite.errors import ResultsError
from perfsuite.results.comparison import Comparison
from perfsuite.results.read import MAX_BYTES, read_any
from perfsuite.results.records import FORMAT


class StoredChange(msgspec.Struct, gc=False):
    ratio: float
    unit: str = ""
    better: str | None = None
    threshold: float | None = None
    log_ratios: list[float] | None = None
    difference: float | None = None


class StoredAcceptance(msgspec.Struct, gc=False):
    metric: str
    reason: str


class StoredCase(msgspec.Struct, gc=False):
    id: str
    verdict: str
    metrics: dict[str, StoredChange] = {}
    accepted: list[StoredAcceptance] = []


class _Side(msgspec.Struct, gc=False):
    commit: str | None = None


class StoredComparison(msgspec.Struct, gc=False):
    format: int
    cases: list[StoredCase]
    base: _Side
    head: _Side


_decode = msgspec.json.Decoder(StoredComparison).decode


def read_comparison(path: Path) -> StoredComparison | None:
    """Give None for any other file, which the reader of runs then takes or words an error for."""
    try:
        if (
            path.stat().st_size <= MAX_BYTES
            and (found := _decode(path.read_bytes())).format == FORMAT
        ):
            return found
    except msgspec.ValidationError:
        return None
    except (OSError, msgspec.DecodeError):
        pass  # the full reader takes other encodings
    try:
        whole = read_any(path, lambda _: None)
    except ResultsError:
        return None
    return _decode(whole.model_dump_json()) if isinstance(whole, Comparison) else None
