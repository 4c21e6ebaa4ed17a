"""Importing a library, and telling one state of it from another for cache keys."""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import Any

from perfsuite.base.files import digest_files
from perfsuite.errors import CaseError, EngineUnavailableError

# The libraries that a cache key has depended on, though nothing may have imported them.
STAMPED: set[str] = set()


def import_library(
    name: str, *, extra: str | None = None, error: type[CaseError] = EngineUnavailableError
) -> Any:
    """The module, or else an error that says how to get it. `extra` is one of perfsuite's."""
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as cause:
        what = f"perfsuite's {extra!r} extra" if extra else "it"
        raise error(
            f"{name} cannot be imported ({cause}). Install {what}, "
            "or name its package in the engine's `requires`."
        ) from cause


def library_stamp(name: str) -> str | None:
    """Changes when the library does, without importing it."""
    from importlib import metadata

    STAMPED.add(name)
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        return None
    package = Path(spec.origin).parent
    for installed in metadata.distributions(name=name, path=[str(package.parent)]):
        return installed.version
    return digest_files(sorted(package.rglob("*.py")))  # a checkout
