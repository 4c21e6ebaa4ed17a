"""Every engine, workload and probe is given a Context."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfsuite.base.cache import Cache, Emit

# A preparing worker hands this JSON to the measuring ones. It is empty if nothing had to be done.
Prepared = dict[str, Any]


@dataclass(frozen=True)
class Context:
    root: Path  # the matrix file's folder in this side's checkout
    cache: Cache
    emit: Emit
    profiling: bool = False  # for libraries that must be told before the load
