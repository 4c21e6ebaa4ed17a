"""What a worker runs in: a checkout, an interpreter, laid-over requirements and variables."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import perfsuite
from perfsuite.base.cache import Cache, Emit
from perfsuite.base.files import digest_value
from perfsuite.base.log import log
from perfsuite.base.variables import NO_TELEMETRY
from perfsuite.environments.git import outside_hooks
from perfsuite.environments.overlay import install_overlay
from perfsuite.environments.requirements import merge_requirements
from perfsuite.errors import CaseError, EngineUnavailableError, SetupError, UsageError
from perfsuite.host.host import Host
from perfsuite.matrix.case import Matrix, Part

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# These describe this process's interpreter, and would show its packages to another.
_INTERPRETER_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")


@dataclass(frozen=True)
class Overrides:
    """What one side of a comparison changes in every engine's environment."""

    python: str | None = None
    requires: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Side:
    """The code under test."""

    root: Path  # the matrix file's folder
    pythonpath: Sequence[str] = ()
    overrides: Overrides = Overrides()
    # Only in a comparison: the top of this side's files, and of the user's own.
    checkout: Path | None = None
    working_tree: Path | None = None
    failure: str | None = None  # why nothing can run on this side
    # Files that git ignores and this checkout lacks, each with the changed file it may come from.
    withheld: Mapping[str, str] = field(default_factory=dict, repr=False)
    pins: Sequence[str] = ()  # the project's own, of the packages that one case imports
    pip_options: Sequence[str] = ()  # that came with them

    @classmethod
    def of(cls, matrix: Matrix) -> "Side":
        return cls(matrix.root, matrix.defaults.pythonpath)

    @property
    def import_folders(self) -> list[Path]:
        folders = [self.root / name for name in (*self.pythonpath, ".", "src")]
        if self.checkout:
            folders += [self.checkout, self.checkout / "src"]
        return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]

    @property
    def users_root(self) -> Path:
        """`root` in the working tree, which has the interpreters that git ignores."""
        if self.checkout and self.working_tree and self.root.is_relative_to(self.checkout):
            return self.working_tree / self.root.relative_to(self.checkout)
        return self.root


@dataclass(frozen=True)
class Environment:
    root: Path
    python: str
    overlay: Path | None
    variables: Mapping[str, str]
    worker_config: Mapping[str, Any]


def log_event(kind: str, text: str) -> None:
    if text:
        log.info("%s", text)


def environment_for(side: Side, engine: Part, host: Host, emit: Emit = log_event) -> Environment:
    """May install the engine's requirements, the first time."""
    key = digest_value([repr(side), engine.kind, engine.options])
    return host.once(key, lambda: _build(side, engine, Cache(host.cache_dir, emit)))


def _build(side: Side, engine: Part, cache: Cache) -> Environment:
    if side.failure:
        raise CaseError(side.failure)
    options = engine.options
    written = side.overrides.python or options.get("python")
    python = find_interpreter(written, side.users_root) if written else default_interpreter()
    variables = dict(NO_TELEMETRY | outside_hooks(), PYTHONUNBUFFERED="1")
    if python != sys.executable:
        for name in _INTERPRETER_VARIABLES:
            variables.pop(name, None)
    if "threads" in options:
        variables.update(dict.fromkeys(_THREAD_VARIABLES, str(options["threads"])))
    variables.update({**options.get("env", {}), **side.overrides.env})
    overlay = None
    engines = merge_requirements(engine.traits.requires, options.get("requires", []))
    asked_for = merge_requirements(engines, side.overrides.requires)
    if requires := merge_requirements(side.pins, asked_for):
        try:
            overlay = install_overlay(
                python, requires, side.pip_options, root=side.root, env=variables, cache=cache
            )
        except CaseError as error:
            if side.pins:
                raise SetupError(f"its pins cannot be installed: {error}") from error
            if side.overrides.requires:
                raise SetupError(str(error)) from error
            raise
        variables["PATH"] = os.pathsep.join(
            [str(overlay / "bin"), variables.get("PATH", os.defpath)]
        )
    return Environment(side.root, python, overlay, variables, _worker_config(side, overlay, cache))


def _worker_config(side: Side, overlay: Path | None, cache: Cache) -> dict[str, Any]:
    package = Path(perfsuite.__file__).parent
    own_code = None
    if side.checkout:
        own_code = {
            "checkout": str(side.checkout),
            "working_tree": str(side.working_tree),
            "exempt": [str(package), str(cache.folder)],
        }
        if (side.checkout / "perfsuite" / "job.py").is_file():
            package = side.checkout / "perfsuite"  # the code under test is perfsuite itself
    return {
        "package": str(package),
        "overlay": overlay and str(overlay),
        "project_path": list(map(str, side.import_folders)),
        "own_code": own_code,
    }


def default_interpreter() -> str:
    """That of the engines which name none."""
    if not (written := os.environ.get("PERFSUITE_PYTHON")):
        return sys.executable
    try:
        return find_interpreter(written, Path.cwd())
    except CaseError as error:  # or an optional engine would skip
        raise UsageError(f"PERFSUITE_PYTHON: {error}") from None


def find_interpreter(written: str, root: Path) -> str:
    """A path, a virtual environment's folder, or a name on PATH. Links stay unresolved."""
    path = root / Path(written).expanduser()
    for candidate in (path / "bin" / "python", path, written if os.sep not in written else path):
        if found := shutil.which(candidate):
            return os.path.normpath(Path(found).absolute())
    raise EngineUnavailableError(
        f"there is no Python interpreter {written!r}, in {root} or on PATH"
    )
