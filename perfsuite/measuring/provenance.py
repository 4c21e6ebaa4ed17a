"""The machine and the commit of a run."""

import platform
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

import perfsuite
from perfsuite.base.files import digest_value
from perfsuite.environments.git import ask_git
from perfsuite.host.gpu.devices import all_gpus
from perfsuite.results.records import Provenance


def collect_provenance(root: Path) -> Provenance:
    commit = ask_git(root, "rev-parse", "--verify", "HEAD")
    changes = ask_git(root, "status", "--porcelain")
    return Provenance(
        perfsuite=perfsuite.__version__,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        commit=commit,
        dirty=None if changes is None else bool(changes),
        changes=describe_tree(root) if commit else None,
        machine=describe_machine(),
    )


def describe_tree(root: Path) -> str:
    """A digest that changes with the commit and with any edit to a tracked file."""
    questions = (("rev-parse", "HEAD"), ("diff", "--no-ext-diff", "--full-index", "HEAD"))
    return digest_value([ask_git(root, *question) for question in questions])[:16]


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


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
