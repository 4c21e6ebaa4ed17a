"""What a worker runs in: a checkout, an interpreter, laid-over requirements and variables."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import perfsuite
from perfsuite.cache import Cache
from perfsuite.errors import EngineUnavailableError
from perfsuite.matrix.case import Matrix, Part
from perfsuite.runner.overlay import install_overlay

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# These describe this process's interpreter, and would show its packages to another.
_INTERPRETER_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")


@dataclass(frozen=True)
class Side:
    """The code under test."""

    root: Path  # the matrix file's folder
    pythonpath: Sequence[str] = ()

    @classmethod
    def of(cls, matrix: Matrix) -> "Side":
        return cls(matrix.root, matrix.defaults.pythonpath)


@dataclass(frozen=True)
class Environment:
    root: Path
    python: str
    variables: Mapping[str, str]
    worker_config: Mapping[str, Any]


def build_environment(side: Side, engine: Part, cache: Cache) -> Environment:
    """May install the engine's requirements, the first time."""
    options = engine.options
    python = (
        find_interpreter(options["python"], side.root) if "python" in options else sys.executable
    )
    variables = dict(os.environ, PYTHONUNBUFFERED="1")
    if python != sys.executable:
        for name in _INTERPRETER_VARIABLES:
            variables.pop(name, None)
    if "threads" in options:
        variables.update(dict.fromkeys(_THREAD_VARIABLES, str(options["threads"])))
    variables.update(options.get("env", {}))
    overlay = None
    if requires := options.get("requires"):
        overlay = install_overlay(python, requires, root=side.root, env=variables, cache=cache)
        variables["PATH"] = os.pathsep.join(
            [str(overlay / "bin"), variables.get("PATH", os.defpath)]
        )
    folders = [side.root / name for name in (*side.pythonpath, ".", "src")]
    config = {
        "package": str(Path(perfsuite.__file__).parent),
        "overlay": overlay and str(overlay),
        "project_path": [str(folder) for folder in folders if folder.is_dir()],
    }
    return Environment(side.root, python, variables, config)


def find_interpreter(written: str, root: Path) -> str:
    """A path, a virtual environment's folder, or a name on PATH. Links stay unresolved."""
    path = root / Path(written).expanduser()
    for candidate in (path / "bin" / "python", path, written if os.sep not in written else path):
        if found := shutil.which(candidate):
            return os.path.normpath(Path(found).absolute())
    raise EngineUnavailableError(
        f"there is no Python interpreter {written!r}, in {root} or on PATH"
    )
