"""What is recorded of the machine, and how many cores and how much memory it has for us."""

import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from perfsuite.host.gpu.devices import all_gpus


def describe_machine() -> dict[str, Any]:
    model = re.search(r"^model name\s*:\s*(.+)", _read("/proc/cpuinfo"), re.MULTILINE)
    gpus = all_gpus("nvidia")
    facts = {
        "gpus": [] if isinstance(gpus, str) else [gpu.name for gpu in gpus],
        "host": platform.node(),
        "system": f"{platform.system()} {platform.release()}",
        "architecture": platform.machine(),
        "cpu": model[1] if model else platform.processor(),
        "cores": usable_cores(),
        "memory": psutil.virtual_memory().total,
        "governor": _read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor").strip(),
    }
    return {name: value for name, value in facts.items() if value}


def platform_caveat() -> str | None:
    if psutil.LINUX:
        return None
    return (
        f"isolation is weaker on {platform.system()} than on Linux: memory peaks are coarser, "
        "and a worker that runs out of memory may not be the process that is killed"
    )


def usable_cores(process: Path = Path("/proc/self")) -> int:
    """Count the cores in the affinity mask, or those that the container's quota can keep busy.

    A quota is rounded down, as one more thread would have all of them stopped in each period.
    """
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else psutil.cpu_count() or 1
    return max(1, math.floor(min([cores, *map(_quota, _groups(process, "cpu"))])))


def times_throttled(process: Path = Path("/proc/self")) -> int:
    """Count the periods in which a CPU quota has stopped the process's groups."""
    return sum(
        _counts(each / "cpu.stat").get("nr_throttled", 0) for each in _groups(process, "cpu")
    )


def _groups(process: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of the process's cgroups and of all above them, whose limits hold too."""
    groups = _read(process / "cgroup")
    patterns = {"cgroup2": r"^0::(.*)", "cgroup": rf"^\d+:(?:[^:]*,)?{controller}(?:,[^:]*)?:(.*)"}
    mounts = r"(?m)^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) "
    for root, mounted, version in re.findall(mounts, _read(process / "mountinfo")):
        if own := re.search(patterns[version], groups, re.MULTILINE):
            # A container may have its own group mounted as the top, under the host's name for it.
            group = Path(own[1])
            below = group.relative_to(root) if group.is_relative_to(root) else Path()
            yield from (Path(mounted, each) for each in (below, *below.parents))


def _quota(group: Path) -> float:
    first_version = (_read(group / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    words = (_read(group / "cpu.max") or " ".join(first_version)).split()
    # No limit is written as "max", or as -1.
    return int(words[0]) / int(words[1]) if len(words) == 2 and words[0].isdigit() else math.inf


def available_memory(process: Path = Path("/proc/self")) -> int:
    """In bytes, within the limits of this container and of any group above it."""
    return int(min([psutil.virtual_memory().available, *map(_room, _groups(process, "memory"))]))


def _room(group: Path) -> float:
    limit = (_read(group / "memory.max") or _read(group / "memory.limit_in_bytes")).strip()
    if not limit.isdigit():
        return math.inf
    # What files back can be reclaimed. The first version of cgroups has names of its own.
    usage = _counts(group / "memory.stat")
    names = ("anon", "shmem") if "anon" in usage else ("total_rss", "total_shmem")
    return int(limit) - sum(usage.get(name, 0) for name in names)


def _counts(file: Path) -> dict[str, int]:
    return {name: int(count) for name, count in re.findall(r"(?m)^(\w+) (\d+)$", _read(file))}


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
