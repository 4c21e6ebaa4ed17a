"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from perfsuite.base.text import printable


def escape(text: str) -> str:
    """Put text on one line, with no markup, link, mention or table rule left in it."""
    flat = " ".join(printable(text).split())
    marked = re.sub(r"[\\`*\[\]<>|~&$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", flat)
    # A backslash does not stop these, but an invisible joiner does.
    return re.sub(r"@|#(?=\d)|:(?=//)|(?<=\bwww)(?=\.)", "\\g<0>\u2060", marked)


def code(text: str, most_bytes: int) -> str:
    """Make a code block that nothing in the text can end. One that is too long loses its middle."""
    data, half = printable(text).encode(), most_bytes // 2
    if len(data) > most_bytes:
        data = data[:half] + b"\n...\n" + data[-half:]
    kept = re.sub("`{10,}", "`" * 9, data.decode(errors="ignore"))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", kept))])
    return f"{fence}text\n{kept}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(escape, header), ["---"] * len(header), *(map(escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
