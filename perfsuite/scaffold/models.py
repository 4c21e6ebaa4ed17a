"""Finds a repository's ONNX files, and writes a matrix that runs them."""

import json
import os
import re
import subprocess
import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from perfsuite.base.log import log
from perfsuite.base.variables import NO_TELEMETRY

MOST_MODELS = 20

Shape = list[int | str | None]

_NOT_THE_PROJECTS = ("node_modules", "site-packages", "__pycache__")
_READ_INPUTS = """
import json, sys, onnxruntime
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
session = onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
print(json.dumps({node.name: node.shape for node in session.get_inputs()}))
"""
_DEFAULTS = '[defaults]\nthreshold = "2%"\nthreads = 1\n'
_EXAMPLE = """
[engines.plain]
kind = "python"

[workloads.example]
kind = "python"
factory = "perfsuite_example:make"

[[matrix]]
workload = "example"
engine = "plain"
params = { size = [256, 512] }
"""


def find_models(root: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not (name.startswith(".") or name in _NOT_THE_PROJECTS)
            and not any(Path(folder, name, mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
        )
        for name in sorted(files):
            if name.lower().endswith(".onnx") and not name.startswith("."):
                yield Path(folder, name)


def example_matrix() -> str:
    return _DEFAULTS + _EXAMPLE


def onnx_matrix(root: Path) -> str | None:
    """None if there is no usable ONNX file."""
    found = list(find_models(root))
    if len(found) > MOST_MODELS:
        log.warning(f"the matrix takes the first {MOST_MODELS} of {len(found)} ONNX files")
    tables: dict[str, str] = {}
    for path in found[:MOST_MODELS]:
        relative = path.relative_to(root)
        if (inputs := _read_inputs(path, relative)) is not None:
            name = _free_name(relative, tables)
            tables[name] = _workload_table(name, relative, inputs)
    if not tables:
        return None
    engine = '[engines.ort-cpu]\nkind = "onnxruntime"\nprovider = "cpu"\n'
    block = f'[[matrix]]\nworkload = {json.dumps(list(tables))}\nengine = "ort-cpu"\n'
    return "\n".join([_DEFAULTS, engine, *tables.values(), block])


def _read_inputs(path: Path, shown: Path) -> dict[str, Shape] | None:
    command = [sys.executable, "-P", "-c", _READ_INPUTS, str(path)]
    env = {**NO_TELEMETRY, **os.environ}
    done = subprocess.run(command, env=env, capture_output=True, errors="replace")
    if done.returncode == 0:
        inputs: dict[str, Shape] = json.loads(done.stdout.splitlines()[-1])
        return inputs
    cause = done.stderr.strip().rpartition("\n")[2]
    if cause.startswith("ModuleNotFoundError"):
        log.warning(f"install onnxruntime to run {shown}; its dynamic axes, if any, need sizes")
        return {}
    log.warning(f"{shown} is left out, because onnxruntime cannot load it: {cause[-200:]}")
    return None


def _free_name(path: Path, taken: dict[str, str]) -> str:
    def plain(text: str) -> str:
        letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
        return re.sub(r"\W+", "_", letters).strip("_") or "model"

    names = [plain(path.stem), plain(f"{path.parent.name}_{path.stem}")]
    names += [f"{names[0]}_{number}" for number in range(2, MOST_MODELS + 1)]
    return next(name for name in names if name not in taken)


def _workload_table(name: str, path: Path, inputs: dict[str, Shape]) -> str:
    lines = [f"[workloads.{name}]", 'kind = "onnx"', f"path = {_quoted(path.as_posix())}"]
    for tensor, shape in inputs.items():
        if not all(isinstance(axis, int) for axis in shape):
            sizes = [a if isinstance(a, int) else _guess(i, shape) for i, a in enumerate(shape)]
            lines.append(f"inputs.{_quoted(tensor)}.shape = {sizes}  # guessed, for {shape}")
    return "\n".join(lines) + "\n"


def _guess(index: int, shape: Shape) -> int:
    if index == 0 or "batch" in str(shape[index]).lower():
        return 1
    if len(shape) == 4:
        return 3 if index == 1 and shape[3] not in (1, 3) else 224
    return 64


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
