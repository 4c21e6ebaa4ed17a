"""Finding the files that a matrix names."""

from __future__ import annotations

import os
import unicodedata
from pathlib import Path

from perfsuite.errors import CaseError, suggest


def with_slashes(written: str) -> str:
    """For a path that was typed on Windows."""
    return written.strip().replace("\\", "/")


def find(root: Path, written: str) -> Path | None:
    """Also finds a path typed on Windows, or with accents composed another way."""
    for text in (written, with_slashes(written)):
        for spelling in (text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))):
            path = root / Path(spelling).expanduser()
            if path.exists():
                return path
    return None


def destination(root: Path, written: str) -> Path:
    """For a path that need not exist yet."""
    return find(root, written) or root / Path(with_slashes(written)).expanduser()


def require(root: Path, written: str) -> Path:
    if path := find(root, written):
        return path
    missing = root / written
    siblings = [path.name for path in missing.parent.glob(f"*{missing.suffix}")]
    hint = suggest(missing.name, siblings) if siblings else "Paths start at the matrix file."
    raise CaseError(f"{missing} does not exist. {hint}")


def is_environment(folder: Path) -> bool:
    """Say whether the folder is a virtual environment or a conda environment."""
    return any(os.path.lexists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
