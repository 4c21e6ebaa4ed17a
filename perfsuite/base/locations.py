"""Where the matrix, the cache and stored results are. Light, because pytest always imports it."""

from __future__ import annotations

import os
from pathlib import Path

MATRIX_NAME = "perfsuite.toml"


def find_matrix(start: Path) -> Path | None:
    """The nearest matrix file in `start` or above it, within the repository."""
    for folder in (start, *start.parents):
        if (folder / MATRIX_NAME).is_file():
            return folder / MATRIX_NAME
        if (folder / ".git").exists():
            break
    return None


def cache_dir(chosen: Path | None = None) -> Path:
    if folder := chosen or os.environ.get("PERFSUITE_CACHE_DIR"):
        return Path(folder).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("perfsuite")


def results_dir(matrix_folder: Path) -> Path:
    if folder := os.environ.get("PERFSUITE_RESULTS_DIR"):
        return Path(folder).expanduser().absolute()
    return matrix_folder / ".perfsuite" / "results"
