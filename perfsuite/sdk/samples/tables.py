"""CSV, TSV and Parquet files, whose samples are rows."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from perfsuite.base.libraries import import_library
from perfsuite.errors import CaseError
from perfsuite.sdk.samples import lines
from perfsuite.sdk.samples.lines import Readers, bad_sample

_DELIMITERS = ",;\t"  # Where a comma marks decimals, spreadsheets part cells with a semicolon.
_NO_DELIMITER = "\x1f"
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")
# This is more than a word, above what looks like the names of several columns.
_TITLE = re.compile(r".*[^\w\n].*\n[\w ]*\w([,;\t]\w[\w ]*)+")
_ROWS_AT_ONCE, _BUFFER_BYTES = 64, 2**16


class Row(dict[str, Any]):
    """A table's cells, by the names of their columns."""


def csv_file(path: Path) -> Readers:
    return _named(path, _cells(path, csv.QUOTE_MINIMAL))


def tsv_file(path: Path) -> Readers:
    """Spreadsheets quote a TSV file's cells. Most programs do not, and a quote is then text."""
    try:
        for _ in _named(path, _cells(path, csv.QUOTE_MINIMAL, "\t")):
            pass
    except CaseError:
        return _named(path, _cells(path, csv.QUOTE_NONE, "\t"))
    return _named(path, _cells(path, csv.QUOTE_MINIMAL, "\t"))


def parquet_file(path: Path) -> Readers:
    arrow = import_library("pyarrow", extra="parquet", error=CaseError)
    parquet = import_library("pyarrow.parquet", extra="parquet", error=CaseError)
    try:
        with parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            batches = file.iter_batches(_ROWS_AT_ONCE, use_threads=False)
            rows = (row for batch in batches for row in batch.to_pylist())
            yield from ((f"row {number}", partial(Row, row)) for number, row in enumerate(rows, 1))
    except (OSError, arrow.ArrowException) as error:
        raise CaseError(f"{path.name} is not a readable Parquet file: {error}") from error


def _cells(path: Path, quoting: Any, delimiter: str = "") -> Iterator[tuple[str, list[str]]]:
    """Yield each row that is not blank, named by the line on which it starts."""
    source, start = lines.lines(path), 1
    for first in source:
        if told := re.fullmatch(r"sep=(.)\n", first):  # which Excel reads, and does not show
            delimiter = told[1]
        elif first.strip() and not first.startswith("# "):
            source = itertools.chain([first], source)
            delimiter = delimiter or _delimiter_of(first)
            break
        start += 1
    else:
        return
    csv.field_size_limit(max(csv.field_size_limit(), lines.LONGEST_SAMPLE))
    is_spaced, line = f"{delimiter} " in first, start
    reader = csv.reader(
        source, delimiter=delimiter, quoting=quoting, skipinitialspace=is_spaced, strict=True
    )
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield f"line {line}", cells
            line = start + reader.line_num
    except csv.Error as error:
        raise bad_sample(path, f"line {line}", f"has a quote out of place: {error}") from error


def _delimiter_of(header: str) -> str:
    """Choose by the header alone, as cells may hold any of them. One column needs none."""
    unquoted = re.sub(r'"[^"]*"', "", header)
    likeliest = max(_DELIMITERS, key=unquoted.count)
    return likeliest if likeliest in unquoted else _NO_DELIMITER


def _named(path: Path, rows: Iterator[tuple[str, list[str]]]) -> Readers:
    first, header = next(rows, ("", []))
    columns = [each.strip() for each in header]

    def no_header(problem: str) -> CaseError:
        return bad_sample(path, first, f"{problem}. The first row should name each column once.")

    if columns and all(map(_NUMBER.fullmatch, columns)):
        raise no_header("holds numbers")
    for column in (column for column, count in Counter(columns).items() if column and count > 1):
        raise no_header(f"names two columns {column!r}")
    for number, (name, cells) in enumerate(rows):
        if len(cells) != len(columns):
            raise bad_sample(path, name, f"has {len(cells)} cells, and {first} has {len(columns)}")
        pairs = list(zip(columns, cells, strict=True))
        # pandas leaves the first column, which is its index, without a name.
        if any(cell.strip() and not column for column, cell in pairs[1:]):
            raise no_header(f"has no name for a cell of {name}")
        if not number and len(columns) == 1 and _TITLE.fullmatch(f"{columns[0]}\n{cells[0]}"):
            raise no_header("looks like a title")
        yield name, partial(Row, [pair for pair in pairs if pair[0]])
