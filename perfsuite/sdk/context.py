"""What every engine, workload and probe is given."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite.base.cache import Cache, Emit

# JSON that a preparing worker hands to the measuring ones. Empty when nothing had to be done.
Prepared = dict[str, Any]


@dataclass(frozen=True)
class Context:
    root: Path  # the matrix file's folder in this side's checkout
    cache: Cache
    emit: Emit
    profiling: bool = False  # for libraries that must be told before the load
