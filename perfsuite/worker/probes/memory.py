"""Peak resident memory, from the kernel's own counters."""

from __future__ import annotations

import resource
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

METRICS: Sequence[Mapping[str, Any]] = (
    {"name": "peak_rss", "unit": "B", "better": "lower"},
    {"name": "peak_rss_load", "unit": "B", "better": "lower", "gate": "request"},
    {"name": "peak_rss_first_call", "unit": "B", "better": "lower", "gate": "request"},
)

_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
# The kernel's counters are approximate, and a forked child touches a few pages of its own.
_INHERITED_MARGIN = 1.1


def high_water_mark(pid: int | str) -> int | None:
    """VmHWM in bytes. None without /proc, or once the process has ended."""
    try:
        lines = Path(f"/proc/{pid}/status").read_bytes().splitlines()
    except OSError:
        return None
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith(b"VmHWM")), None)


def peaks() -> dict[str, int]:
    """The peak of this process, and of the largest child that has ended."""
    # On Linux, ru_maxrss starts at the launcher's footprint, so VmHWM comes first.
    own = high_water_mark("self") or _maxrss(resource.RUSAGE_SELF)
    # For the same reason, a child's figure says nothing unless it is above ours.
    child = _maxrss(resource.RUSAGE_CHILDREN)
    return {"own": own, "ended_child": child if child > _INHERITED_MARGIN * own else 0}


def _maxrss(who: int) -> int:
    return resource.getrusage(who).ru_maxrss * _MAXRSS_UNIT
