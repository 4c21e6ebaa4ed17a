"""Gives an interpreter the packages that engines need, and changes none that it has."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

from perfsuite.base import extras as own
from perfsuite.base.log import log
from perfsuite.environments.interpreter import inspect_interpreter
from perfsuite.errors import CaseError, UsageError, suggest
from perfsuite.host.gpu.devices import all_gpus
from perfsuite.matrix.case import Matrix

_OWN_INDEX = re.compile(r"\.(index-url|extra-index-url|find-links|no-index)=")


def extras_for(matrix: Matrix) -> set[str]:
    """Optional engines, and those with their own Python, are left alone."""
    return {
        extra
        for case in matrix.cases
        for engine in (case.engine, case.reference)
        if not (engine.options.get("optional") or engine.options.get("python"))
        for extra in own.extras_for(
            engine.kind, case.workload.kind, case.workload.options.get("dataset")
        )
    }


def equip(python: str, extras: Collection[str]) -> list[str]:
    """Returns the requirements that it has installed."""
    for name in sorted(set(extras) - own.all_extras()):
        raise UsageError(f"perfsuite has no extra {name!r}. {suggest(name, own.all_extras())}")
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    installed = inspect_interpreter(python, variables).packages
    needs = own.lacking(extras, installed)
    lacking = sorted({str(each) for each in needs})
    if not lacking:
        return []
    log.info("installing %s", ", ".join(lacking))
    with tempfile.TemporaryDirectory() as folder:
        kept = Path(folder, "constraints.txt")
        kept.write_text("".join(f"{name}=={each.version}\n" for name, each in installed.items()))
        torch = [str(each) for each in needs if each.name == "torch"]
        if torch and _wants_cpu_torch(python):
            _install_cpu_torch(python, torch, Path(folder))
        _pip(python, "install", "-c", str(kept), *lacking)
    return lacking


def _wants_cpu_torch(python: str) -> bool:
    """On Linux with no GPU, unless the user has told pip where packages come from."""
    has_gpu = not all(isinstance(all_gpus(vendor), str) for vendor in ("nvidia", "amd"))
    if sys.platform != "linux" or has_gpu:
        return False
    return not _OWN_INDEX.search(_pip(python, "config", "list"))


def _install_cpu_torch(python: str, torch: list[str], scratch: Path) -> None:
    """pip would take the build with gigabytes of CUDA. uv knows where the CPU build is."""
    try:
        _pip(sys.executable, "install", "--target", str(scratch), "uv")
        how = ["--python", python, "--no-config", "--no-deps", "--torch-backend", "cpu"]
        _run(str(scratch / "bin/uv"), "pip", "install", *how, *torch)
    except CaseError:
        log.warning("torch's CPU build is not to be had, so pip's usual one is installed")


def _pip(python: str, *arguments: str) -> str:
    return _run(sys.executable, "-P", "-m", "pip", "--python", python, *arguments)


def _run(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode:
        said = (done.stdout + done.stderr).strip().splitlines()[-15:]
        failure = "they cannot be installed beside the packages that are there:"
        raise CaseError("\n  ".join([failure, *said]))
    return done.stdout
