"""Gives an interpreter the packages that engines need, and changes none that it has."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from perfsuite.base.log import log
from perfsuite.errors import CaseError, UsageError, suggest
from perfsuite.matrix.case import Matrix

_FOR_ANY_WORKER = "numpy"
_INSTALLED = """
import json, importlib.metadata as m
print(json.dumps({d.metadata["Name"]: d.version for d in m.distributions() if d.metadata["Name"]}))
"""
# Builds that all install the module onnxruntime, and would overwrite each other.
_ONNXRUNTIMES = ("gpu", "directml", "migraphx", "openvino", "qnn", "rocm", "training")
_EXTRAS_OF_KINDS = {"optimum": ["onnxruntime"], "conv": ["onnxruntime"]}


def extras_for(matrix: Matrix) -> set[str]:
    """An extra is named as the kind that needs it. Engines with their own Python are left alone."""
    wanted = set()
    for case in matrix.cases:
        for engine in (case.engine, case.reference):
            if not (engine.options.get("optional") or engine.options.get("python")):
                for kind in (engine.kind, case.workload.kind):
                    wanted.update([kind, *_EXTRAS_OF_KINDS.get(kind, ())])
                if case.workload.kind == "python" and engine.kind != "python":
                    wanted.add("torch")  # to export its module
                if case.workload.kind == "generation" and engine.kind == "torch":
                    wanted.add("transformers")
    return wanted & _own_extras()


def equip(python: str, extras: Collection[str]) -> list[str]:
    """Returns the requirements that it has installed."""
    for name in sorted(set(extras) - _own_extras()):
        raise UsageError(f"perfsuite has no extra {name!r}. {suggest(name, _own_extras())}")
    listed = json.loads(
        _run([python, "-I", "-c", _INSTALLED], f"{python} cannot list its packages")
    )
    installed = {str(canonicalize_name(name)): version for name, version in listed.items()}
    present = set(installed)
    if present & {"onnxruntime", *(f"onnxruntime-{build}" for build in _ONNXRUNTIMES)}:
        present |= {"onnxruntime", "onnxruntime-gpu"}
    needed = [Requirement(_FOR_ANY_WORKER), *_requirements(extras)]
    lacking = sorted({str(each) for each in needed if canonicalize_name(each.name) not in present})
    if lacking:
        log.info("installing %s", ", ".join(lacking))
        with tempfile.TemporaryDirectory() as folder:
            kept = Path(folder, "constraints.txt")
            kept.write_text("".join(f"{name}=={version}\n" for name, version in installed.items()))
            pip = [
                sys.executable,
                "-P",
                "-m",
                "pip",
                "--python",
                python,
                "install",
                "-c",
                str(kept),
            ]
            _run([*pip, *lacking], "they cannot be installed beside the packages that are there")
    return lacking


def _own_extras() -> set[str]:
    return set(metadata.metadata("perfsuite").get_all("Provides-Extra") or ())


def _requirements(extras: Collection[str]) -> Iterator[Requirement]:
    for each in map(Requirement, metadata.requires("perfsuite") or ()):
        if each.marker and any(each.marker.evaluate({"extra": name}) for name in extras):
            each.marker = None
            yield from _requirements(each.extras) if each.name == "perfsuite" else [each]


def _run(command: list[str], failure: str) -> str:
    done = subprocess.run(command, capture_output=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode:
        said = (done.stdout + done.stderr).strip().splitlines()[-15:]
        raise CaseError("\n  ".join([f"{failure}:", *said]))
    return done.stdout
