"""Telling one state of an installed library from another, for cache keys."""

from __future__ import annotations

import importlib.util
from pathlib import Path

from perfsuite.base.files import digest_files

# The libraries that a cache key has depended on, though nothing may have imported them.
STAMPED: set[str] = set()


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
