"""What is recorded of the machine, and how much memory it has left."""

import contextlib
import platform
import re
from pathlib import Path
from typing import Any

import psutil

from perfsuite.host.gpu.devices import all_gpus


def describe_machine() -> dict[str, Any]:
    model = re.search(r"^model name\s*:\s*(.+)", _read("/proc/cpuinfo"), re.MULTILINE)
    process = psutil.Process()
    gpus = all_gpus("nvidia")
    facts = {
        "gpus": [] if isinstance(gpus, str) else [gpu.name for gpu in gpus],
        "host": platform.node(),
        "system": f"{platform.system()} {platform.release()}",
        "architecture": platform.machine(),
        "cpu": model[1] if model else platform.processor(),
        "cores": len(process.cpu_affinity()) if psutil.LINUX else psutil.cpu_count(),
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


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
