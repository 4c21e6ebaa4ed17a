"""What a worker runs in: a checkout, an interpreter with its side's packages, and variables."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import perfsuite
from perfsuite.base.cache import Cache, Emit
from perfsuite.base.files import digest_value
from perfsuite.base.log import log
from perfsuite.base.variables import NO_TELEMETRY
from perfsuite.environments.git import NO_QUESTIONS, outside_hooks
from perfsuite.environments.side import SideSetup
from perfsuite.environments.threads import with_threads
from perfsuite.errors import CaseError, EngineUnavailableError, SetupError, UsageError
from perfsuite.host.host import Host
from perfsuite.host.watchdog import Watchdog
from perfsuite.matrix.case import Case

if TYPE_CHECKING:
    from perfsuite.environments.interpreter import Interpreter

# Each makes a Python trace or check itself, and a case's child processes would inherit it too.
_TRACING = re.compile(
    r"(COV_CORE_|COVERAGE_PROCESS_|PYTHON_?PERF)\w*=|PYTHONMALLOC=\w*debug"
    r"|PYTHON(TRACEMALLOC|DEVMODE|ASYNCIODEBUG|PROFILEIMPORTTIME|VERBOSE|MALLOCSTATS|INSPECT)="
)
# These describe this process's interpreter, and would show its packages to another.
_INTERPRETER_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


@dataclass(frozen=True)
class Environment:
    root: Path
    python: str
    variables: Mapping[str, str]
    worker_config: Mapping[str, Any]
    absent: tuple[str, ...] = ()  # installed packages that it leaves out


def log_event(kind: str, text: str) -> None:
    if text:
        log.info("%s", text)


def environment_for(side: SideSetup, case: Case, host: Host, emit: Emit = log_event) -> Environment:
    """May install packages, the first time."""
    key = digest_value([repr(side), case.engine.kind, case.engine.options, case.workload.kind])
    return host.once(key, lambda: _build(side, case, host, emit))


def interpreter_of(environment: Environment, host: Host) -> "Interpreter":
    from perfsuite.environments.interpreter import inspect_interpreter

    python, variables = environment.python, environment.variables
    key = digest_value(["interpreter", python, variables.get("PYTHONPATH")])
    return host.once(key, lambda: inspect_interpreter(python, variables))


def starting_point(side: SideSetup, case: Case, host: Host) -> Environment:
    """The side's environment before any package is changed."""
    if side.failure:
        raise CaseError(side.failure)
    users = users_environment(side, case)
    if (recipe := side.recipe) is None:
        return users

    def make() -> tuple[str, dict[str, str]]:
        from perfsuite.environments.conda import make_interpreter

        inherited = {
            k: v for k, v in inherited_variables().items() if k not in _INTERPRETER_VARIABLES
        }
        variables = inherited | {**side.overrides.env}
        return make_interpreter(recipe, host.new_folder(), variables, case.settings.timeout)

    python, activated = host.once(digest_value([repr(recipe), side.overrides.env]), make)
    return _with_interpreter(side, case, python, activated)


def users_environment(side: SideSetup, case: Case) -> Environment:
    written = side.overrides.python or case.engine.options.get("python")
    python = _find_for_side(written, side) if written else default_interpreter()
    variables = inherited_variables()
    if python != sys.executable:
        for name in _INTERPRETER_VARIABLES:
            variables.pop(name, None)
    return _with_interpreter(side, case, python, variables)


def inherited_variables() -> dict[str, str]:
    untraced = {k: v for k, v in outside_hooks().items() if not _TRACING.match(f"{k}={v}")}
    return dict(NO_TELEMETRY | untraced | NO_QUESTIONS, PYTHONUNBUFFERED="1")


def _with_interpreter(
    side: SideSetup, case: Case, python: str, inherited: Mapping[str, str]
) -> Environment:
    options = case.engine.options
    variables = with_threads(dict(inherited), options.get("threads"))
    variables |= {**options.get("env", {}), **side.overrides.env}
    for name in variables.keys() & _SEARCH_PATHS:
        variables[name] = os.pathsep.join(_own(e, side) for e in variables[name].split(os.pathsep))
    variables["PATH"] = _path_for(python, variables)
    return Environment(side.root, python, variables, {})


def _own(entry: str, side: SideSetup) -> str:
    """A folder of the working tree stands for the side's copy of it, if the side has one."""
    if side.checkout and side.working_tree and entry.startswith(os.sep):
        path = Path(entry).resolve()
        if path.is_relative_to(side.working_tree) and not path.is_relative_to(side.checkout):
            own = side.checkout / path.relative_to(side.working_tree)
            return str(own) if own.exists() else entry
    return entry


def _path_for(python: str, variables: Mapping[str, str], without: Iterable[str] = ()) -> str:
    """So that `python`, and the programs of its packages, are the side's own."""
    entries = [str(Path(python).parent), *variables.get("PATH", os.defpath).split(os.pathsep)]
    return os.pathsep.join(entry for entry in dict.fromkeys(entries) if entry not in without)


def _build(side: SideSetup, case: Case, host: Host, emit: Emit) -> Environment:
    start, cache = starting_point(side, case, host), Cache(host.cache_dir, emit)
    config = _worker_config(side, cache) | {"bytecode": str(host.shared(Watchdog).folder)}
    requires = [*case.engine.traits.requires, *case.engine.options.get("requires", ())]
    if not (requires or side.overrides.requires or side.amendment or side.recipe):
        return replace(start, worker_config=config)

    from perfsuite.environments.amending import amend

    users = interpreter_of(users_environment(side, case), host)
    interpreter = interpreter_of(start, host)
    try:
        amended = amend(interpreter, users, side, case, start.variables, host, cache)
    except CaseError as error:
        if side.amendment and side.amendment.wanted:
            raise SetupError(f"its pins cannot be installed: {error}") from error
        if side.overrides.requires or side.recipe:
            raise SetupError(str(error)) from error
        raise
    python, variables = amended.python, dict(start.variables)
    if python != start.python:
        # The new folder has all the programs of the old one that this side is to have.
        replaced = {str(interpreter.scripts)}
        variables["PATH"] = _path_for(python, variables, without=replaced)
        variables["VIRTUAL_ENV"] = str(Path(python).parents[1])
    if python != users.python:
        config["replaces"] = [str(users.prefix), users.version]
    config["project_path"] = [*map(str, amended.first_folders), *config["project_path"]]
    return Environment(side.root, python, variables, config, amended.absent)


def _worker_config(side: SideSetup, cache: Cache) -> dict[str, Any]:
    package = Path(perfsuite.__file__).parent
    own_code = None
    if side.checkout:
        own_code = {
            "checkout": str(side.checkout),
            "working_tree": str(side.working_tree),
            "exempt": [str(package), str(cache.folder)],
            "is_working_tree": side.is_working_tree,
        }
        if (side.checkout / "perfsuite" / "job.py").is_file():
            package = side.checkout / "perfsuite"  # the code under test is perfsuite itself
    return {
        "package": str(package),
        "project_path": list(map(str, side.import_folders)),
        "own_code": own_code,
        "replaces": None,
    }


def default_interpreter() -> str:
    """That of the engines which name none."""
    if not (written := os.environ.get("PERFSUITE_PYTHON")):
        return sys.executable
    try:
        return find_interpreter(written, Path.cwd())
    except CaseError as error:  # or an optional engine would skip
        raise UsageError(f"PERFSUITE_PYTHON: {error}") from None


def _find_for_side(written: str, side: SideSetup) -> str:
    """An environment that the side's build has made comes before the user's of that name."""
    made = Path(os.path.normpath(side.root / written))
    marks = (f / mark for f in (made, *made.parents[1:2]) for mark in ("pyvenv.cfg", "conda-meta"))
    is_built = made.is_relative_to(side.top) and any(map(Path.exists, marks))
    return find_interpreter(written, side.root if is_built else side.users_root)


def find_interpreter(written: str, root: Path) -> str:
    """A path, a virtual environment's folder, or a name on PATH. Links stay unresolved."""
    path = root / Path(written).expanduser()
    for candidate in (path / "bin" / "python", path, written if os.sep not in written else path):
        if found := shutil.which(candidate):
            return os.path.normpath(Path(found).absolute())
    raise EngineUnavailableError(
        f"there is no Python interpreter {written!r}, in {root} or on PATH"
    )
