"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from perfsuite.base.text import printable


def escape(text: str) -> str:
    """On one line, with no markup, link, mention or table rule left in it."""
    flat = " ".join(printable(text).split())
    marked = re.sub(r"[\\`*\[\]<>|~&$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", flat)
    # A backslash does not stop these, but an invisible joiner does.
    return re.sub(r"@|#(?=\d)|:(?=//)|(?<=\bwww)(?=\.)", "\\g<0>\u2060", marked)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(escape, header), ["---"] * len(header), *(map(escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
