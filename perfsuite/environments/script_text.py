"""The text of scripts and recipes that perfsuite reads and does not run."""

import re
from pathlib import Path

from perfsuite.base.text import decode_text

MOST_BYTES = 2**24  # a larger file is data
_ASSIGNMENT = re.compile(
    r"""(?m)^\s*(?:(?:ARG|ENV|export) +)?([A-Za-z_]\w*) *"""
    r"""(?:[:?]?=|(?<=[A-Z]) ) *["']?([^\s"'\\]+)["']?\s*$"""
)
_REFERENCE = re.compile(r"\$\((\w+)\)|\$?\{(\w+)(?::-[^}]*)?\}|\$(\w+)")
_MOST_NESTED = 3


def text_of(path: Path) -> str:
    """Empty for a file that is absent, huge or not text."""
    if not path.is_file() or path.stat().st_size > MOST_BYTES:
        return ""
    data = path.read_bytes()
    is_binary = b"\0" in data[:4096] and not data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return "" if is_binary else decode_text(data)


def expanded(text: str) -> str:
    """With the variables that it sets itself put in, as in `ARG V=2.1` and `numpy==$V`."""
    values = dict(_ASSIGNMENT.findall(text))
    for _ in range(_MOST_NESTED):
        text = _REFERENCE.sub(lambda found: values.get("".join(found.groups("")), found[0]), text)
    return text


def instructions(text: str) -> list[str]:
    """Each line that starts at the margin, with the indented or continued ones after it."""
    return re.split(r"\n(?=\S)", re.sub(r"\\\s*\n", " ", text))
