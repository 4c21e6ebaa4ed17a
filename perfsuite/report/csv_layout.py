"""Continues a CSV file in the layout that it has now, as a spreadsheet may have saved it since."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from perfsuite.base.text import decode_text, decoded

_FORMULA_STARTS = ("=", "+", "-", "@")
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 50
_MARKED_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_NUMBER = re.compile(r"[-+]?(?:[\d.,' \u00a0\u202f]*\d)?([.,])\d+(?:[eE][-+]?\d+)?%?")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")


def continuation(saved: bytes, header: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Raises ValueError where the layout cannot be told."""
    text, buffer = decode_text(saved), io.StringIO()
    delimiter, order, earlier = _table(text, header) if text.strip() else (",", header, [])
    figures = {k.lower() for row in rows for k, v in row.items() if isinstance(v, float)}
    point = _decimal_mark(
        earlier, [n for n, name in enumerate(order) if name in figures], delimiter
    )
    writer = csv.writer(buffer, delimiter=delimiter)
    if not text.strip():
        writer.writerow(header)
    elif not text.endswith("\n"):
        writer.writerow([])
    for row in rows:
        cells = {name.lower(): _cell(value, point) for name, value in row.items()}
        writer.writerow(cells.get(name.lower()) for name in order)
    marked = (name for mark, name in _MARKED_ENCODINGS.items() if saved.startswith(mark))
    return buffer.getvalue().encode(next(marked, decoded(saved).encoding), "backslashreplace")


def _table(text: str, header: Sequence[str]) -> tuple[str, Sequence[str], Iterable[list[str]]]:
    """The delimiter, the columns and the rows. A title, or Excel's sep=, may stand above them."""
    lines, wanted = text.split("\n"), {name.lower() for name in header}
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            names = [name.strip().lower() for name in next(csv.reader([line], delimiter=delimiter))]
            if wanted <= set(names):
                return delimiter, names, csv.reader(lines[number + 1 :], delimiter=delimiter)
    raise ValueError("it has other columns than these rows. Name a new file.")


def _decimal_mark(rows: Iterable[list[str]], columns: Collection[int], delimiter: str) -> str:
    sure: dict[str, str] = {}
    unsure: dict[str, str] = {}
    for cell in (row[n].strip() for row in rows for n in columns if n < len(row)):
        if number := _NUMBER.fullmatch(cell):
            (unsure if _MAY_BE_THOUSANDS.fullmatch(cell) else sure).setdefault(number[1], cell)
    if len(sure) > 1:
        raise ValueError(f"it has both {sure['.']} and {sure[',']}. Use one decimal mark in it.")
    if not sure and unsure and (delimiter != "," or "," in unsure):
        cell = next(iter(unsure.values()))
        raise ValueError(f"{cell} in it may have thousands or decimals. Name a new file.")
    return next(iter(sure), ".")


def _cell(value: object, decimal_point: str) -> object:
    if isinstance(value, float):
        return repr(value).replace(".", decimal_point)
    # A spreadsheet runs what looks like a formula.
    looks_active = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if looks_active else value
