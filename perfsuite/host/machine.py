"""What is recorded of the machine, and how many cores and how much memory it has for us."""

import contextlib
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
    return max(1, math.floor(min([cores, *map(_quota, _cpu_groups(process))])))


def _cpu_groups(process: Path) -> Iterator[Path]:
    """Yield the folders of the process's cgroups and of all above them, whose quotas hold too."""
    groups = _read(process / "cgroup")
    patterns = {"cgroup2": r"^0::(.*)", "cgroup": r"^\d+:(?:[^:]*,)?cpu(?:,[^:]*)?:(.*)"}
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


def available_memory() -> int:
    """In bytes, within this container's limit if it has one."""
    available = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError, KeyError):  # no cgroup v2, or a limit of "max"
        own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
        group = Path("/sys/fs/cgroup", own)
        usage = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        unreclaimable = int(usage["anon"]) + int(usage["shmem"])
        available = min(available, int((group / "memory.max").read_text()) - unreclaimable)
    return available


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
